#include <ballast/ballast.h>

#include <cstdio>
// jpeglib.h needs the declarations above.
#include <jpeglib.h>

#include "support.h"

namespace {

Image noise(Size2 size, int64_t channels, SampleRandom& random) {
  Image image(size, channels);
  for (uint8_t& value : image.pixels) value = random.below(256);
  return image;
}

Image grey(Size2 size, std::vector<uint8_t> pixels) {
  Image image(size, 1);
  image.pixels = std::move(pixels);
  return image;
}

std::string encode_jpeg(Image image, char orientation = 1) {
  jpeg_compress_struct out{};
  jpeg_error_mgr errors{};
  out.err = jpeg_std_error(&errors);
  jpeg_create_compress(&out);
  unsigned char* buffer = nullptr;
  unsigned long length = 0;
  jpeg_mem_dest(&out, &buffer, &length);
  out.image_height = image.size.height;
  out.image_width = image.size.width;
  out.input_components = static_cast<int>(image.channels);
  out.in_color_space = image.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&out);
  jpeg_set_quality(&out, 100, TRUE);
  jpeg_start_compress(&out, TRUE);
  std::string exif("Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0?\0\0\0\0\0\0\0", 32);
  exif[exif.find('?')] = orientation;
  jpeg_write_marker(&out, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(exif.data()), exif.size());
  for (int64_t y = 0; y < image.size.height; ++y) {
    JSAMPROW row = image.row(y);
    jpeg_write_scanlines(&out, &row, 1);
  }
  jpeg_finish_compress(&out);
  std::string bytes(reinterpret_cast<char*>(buffer), length);
  jpeg_destroy_compress(&out);
  std::free(buffer);
  return bytes;
}

}  // namespace

TEST_CASE("PNG files keep their pixels, and a palette is read as indices") {
  const ScratchFolder folder;
  SampleRandom random(1, 0, 0);
  const Image colour = noise({5, 7}, 3, random);
  write_png(folder / "a", colour);
  CHECK(read_image(folder / "a").pixels == colour.pixels);
  CHECK_ERROR(read_image(folder / "a", ImageMode::Index), folder / "a");

  const Image mask = grey({1, 3}, {0, 1, 255});
  write_mask_png(folder / "m", mask);
  CHECK(read_image(folder / "m", ImageMode::Index).pixels == mask.pixels);
  CHECK(read_image(folder / "m").pixels == std::vector<uint8_t>{0, 0, 0, 128, 0, 0, 224, 224, 192});
  CHECK(tensor_to_mask(mask_to_tensor(mask)).pixels == mask.pixels);
  CHECK_ERROR(tensor_to_mask(full({1, 1}, 256)), "tensor_to_mask", "256");
}

TEST_CASE("JPEG files are turned upright") {
  const Image image = grey({2, 3}, {0, 50, 100, 150, 200, 250});
  const std::vector<Values> upright{{0, 1, 2, 3, 4, 5}, {2, 1, 0, 5, 4, 3}, {5, 4, 3, 2, 1, 0},
                                    {3, 4, 5, 0, 1, 2}, {0, 3, 1, 4, 2, 5}, {3, 0, 4, 1, 5, 2},
                                    {5, 2, 4, 1, 3, 0}, {2, 5, 1, 4, 0, 3}};
  for (char orientation = 1; orientation <= 8; ++orientation) {
    const Image read = decode_image(encode_jpeg(image, orientation), ImageMode::Grey);
    CHECK(read.size.width == (orientation <= 4 ? 3 : 2));
    CHECK(near(to_tensor(read) * (255.0 / 50), upright[orientation - 1], 0.05));
  }
  CHECK(decode_image(encode_jpeg(image)).channels == 3);
}

TEST_CASE("an image that is cut short is an error") {
  const ScratchFolder folder;
  SampleRandom random(2, 0, 0);
  const Image image = noise({24, 24}, 3, random);
  write_png(folder / "a", image);
  for (const std::string& bytes : {read_file(folder / "a"), encode_jpeg(image)}) {
    for (size_t length = 0; length + 20 < bytes.size(); length += 37) {
      CHECK_ERROR(decode_image(bytes.substr(0, length), ImageMode::RGB, "cat.jpg"), "cat.jpg");
    }
  }
}

TEST_CASE("resizing is antialiased") {
  // A triangle two pixels wide each way weighs the first three 3 : 3 : 1.
  CHECK(resize(grey({1, 4}, {0, 70, 140, 210}), {1, 2}).pixels == std::vector<uint8_t>{50, 160});
  CHECK(resize(grey({2, 1}, {0, 100}), {4, 1}).pixels == std::vector<uint8_t>{0, 25, 75, 100});
  CHECK(resize(grey({1, 4}, {1, 2, 3, 4}), {1, 2}, Resample::Nearest).pixels == std::vector<uint8_t>{2, 4});
  CHECK(resize_shorter(Image({30, 50}, 3), 6).size.width == 10);
  CHECK_ERROR(resize(Image({2, 2}, 3), 0), "resize");
}

TEST_CASE("transforms agree with one another on random images") {
  SampleRandom random(3, 0, 0);
  for (int i = 0; i < 40; ++i) {
    const Image image = noise({1 + random.below(40), 1 + random.below(40)}, 1 + random.below(4), random);
    const Size2 size{1 + random.below(50), 1 + random.below(50)};
    const Box box = random_box(image.size, random);
    CHECK(resize(image, box, size).pixels == resize(crop(image, box), size).pixels);
    CHECK(resize(image, image.size).pixels == image.pixels);
    CHECK(flip(flip(image)).pixels == image.pixels);
    CHECK(near(to_tensor(resize(flip(image), size)), to_tensor(flip(resize(image, size))).to_vector(),
               1.01 / 255));
  }
  CHECK(center_crop(grey({1, 5}, {1, 2, 3, 4, 5}), {1, 3}).pixels == std::vector<uint8_t>{2, 3, 4});
  CHECK_ERROR(crop(Image({4, 4}, 1), {2, 2, 3}), "crop");
  CHECK(near(to_tensor(grey({1, 2}, {0, 255}), {{0.5}, {0.25}}), {-2, 2}));
}
