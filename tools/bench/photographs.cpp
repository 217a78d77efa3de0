#include "photographs.h"

#include <ballast/core/data/transforms.h>
#include <ballast/core/files.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

// jpeglib.h needs <cstdio> before it.
#include <jpeglib.h>

#include "checks.h"

using namespace ballast;

namespace {

Size2 photograph_size(SampleRandom& random) {
  const double scale = random.uniform(0.7, 1.3);
  const auto longer = static_cast<int64_t>(500 * scale);
  const auto shorter = static_cast<int64_t>(500 * scale * random.uniform(0.6, 0.9));
  return random.chance(0.75) ? Size2(shorter, longer) : Size2(longer, shorter);
}

// Noise at several scales, which compresses about as a photograph does.
Image layered_noise(Size2 size, SampleRandom& random) {
  Image mixed(size, 3);
  for (const auto& [cell, share] : {std::pair{64, 0.5}, {10, 0.25}, {2, 0.25}}) {
    Image coarse({size.height / cell, size.width / cell}, 3);
    for (uint8_t& value : coarse.pixels) value = static_cast<uint8_t>(random.uniform(0, 256 * share));
    std::ranges::transform(mixed.pixels, resize(coarse, size).pixels, mixed.pixels.begin(), std::plus());
  }
  return mixed;
}

void write_jpeg(const std::string& path, Image image, int quality) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct encoder{};
  encoder.err = jpeg_std_error(&errors);
  jpeg_create_compress(&encoder);
  unsigned char* buffer = nullptr;
  unsigned long length = 0;
  jpeg_mem_dest(&encoder, &buffer, &length);
  encoder.image_height = image.size.height;
  encoder.image_width = image.size.width;
  encoder.input_components = 3;
  encoder.in_color_space = JCS_RGB;
  jpeg_set_defaults(&encoder);
  jpeg_set_quality(&encoder, quality, TRUE);
  jpeg_start_compress(&encoder, TRUE);
  for (int64_t y = 0; y < image.size.height; ++y) {
    JSAMPROW row = image.row(y);
    jpeg_write_scanlines(&encoder, &row, 1);
  }
  jpeg_finish_compress(&encoder);
  jpeg_destroy_compress(&encoder);
  const std::unique_ptr<void, decltype(&std::free)> owner(buffer, std::free);
  write_file(path, {reinterpret_cast<const char*>(buffer), length});
}

}  // namespace

void write_photographs(const std::string& folder, int64_t count) {
  check_each(count, [&](int64_t index) {
    const std::string within = folder + "/" + std::to_string(index % 10);
    std::filesystem::create_directories(within);
    SampleRandom random(0, 0, index);
    write_jpeg(within + "/" + std::to_string(index) + ".jpg", layered_noise(photograph_size(random), random),
               96);
  });
}
