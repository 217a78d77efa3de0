#include <zlib.h>

#include <filesystem>
#include <numeric>
#include <set>

#include "support.h"

namespace {

// Image i has the label i, and the pixel values i, i + 1, ... in order.
ImageSet counting_images(Device device, int64_t count, Shape shape) {
  shape.insert(shape.begin(), count);
  Values pixels;
  for (int64_t i = 0; i < shape.numel(); ++i) {
    const int64_t value = i / shape.numel(1) + i % shape.numel(1);
    pixels.push_back(static_cast<double>(value));
  }
  Values labels(count);
  std::iota(labels.begin(), labels.end(), 0);
  return ImageSet{from_values(shape, pixels, {DType::UInt8}), from_values({count}, labels, {DType::Int64})}
      .to(device);
}

PixelFormat as_bytes(Layout layout = Layout::ChannelsFirst) {
  return {.stddev = {1.0 / 255}, .layout = layout};
}

std::string cifar_batch() {
  std::string bytes(size_t{10000} * 3073, 7);
  for (size_t i = 0; i < 10000; ++i) bytes[i * 3073] = static_cast<char>(i % 10);
  bytes[3073 + 1 + 1024 + 33] = 42;
  return bytes;
}

void write_gzip(const std::string& path, const std::string& bytes) {
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
}

}  // namespace

DEVICE_TEST("fixed views normalize, shift with reflection, and then mirror") {
  const ImageSet set = counting_images(device, 3, {2, 2, 3});
  for (const Layout layout : kLayouts) {
    CHECK(near(image_batch(set, 1, 1, as_bytes(layout)).images, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}));
    CHECK(near(image_batch(set, 0, 1, as_bytes(layout), {1, 1}).images,
               {4, 5, 4, 1, 2, 1, 10, 11, 10, 7, 8, 7}));
    CHECK(near(image_batch(set, 0, 1, as_bytes(layout), {0, -1, true}).images,
               {1, 0, 1, 4, 3, 4, 7, 6, 7, 10, 9, 10}));
  }
  const Batch batch = image_batch(set, 2, 1, {{0.1, 0.2}, {0.5, 2}, DType::Float16});
  CHECK(batch.images.at({0, 1, 0, 0}) == doctest::Approx((8.0 / 255 - 0.2) / 2).epsilon(1e-4));
  CHECK(near(batch.labels, {2}));
  CHECK_ERROR(image_batch(set, 2, 2, {}), "image_batch", "3");
  CHECK_ERROR(image_batch(set, 0, 1, {}, {2, 0}), "image_batch", "shift");
  CHECK_ERROR(DeviceLoader(set, {.batch = 4}), "DeviceLoader", "1 to 3", "got 4");
  CHECK_ERROR(DeviceLoader(set, {.batch = 1, .format = {{0, 0, 0}}}), "DeviceLoader", "1 or 2");
}

DEVICE_TEST("resizing is bilinear, with half-pixel centres") {
  DeviceLoader loader(counting_images(device, 1, {1, 4, 4}), {.batch = 1, .format = as_bytes()});
  CHECK(near(loader.next(2).images, {2.5, 4.5, 10.5, 12.5}));
  CHECK(near(loader.next({1, 3}).images, {6 + 1.0 / 6, 7.5, 9 - 1.0 / 6}));
  CHECK(near(loader.next({1, 8}).images, {6, 6.25, 6.75, 7.25, 7.75, 8.25, 8.75, 9}));
}

DEVICE_TEST("each epoch has a new order without repeats, and an image alternates its side") {
  DeviceLoader loader(counting_images(device, 50, {1, 1, 2}),
                      {.batch = 16, .format = as_bytes(), .augmentation = {Mirror::Alternating}});
  std::array<Values, 2> order;
  std::array<std::map<double, bool>, 2> mirrored;
  for (const int epoch : {0, 1}) {
    for (const auto& [images, labels] : loader) {
      for (int64_t i = 0; i < 16; ++i) {
        order.at(epoch).push_back(labels.at({i}));
        const double first = std::round(images.at({i, 0, 0, 0}) - labels.at({i}));
        CHECK((first == 0 || first == 1));
        mirrored.at(epoch)[labels.at({i})] = first == 1;
      }
    }
    CHECK(mirrored.at(epoch).size() == 48);
  }
  CHECK(order[0] != order[1]);
  for (const auto& [image, side] : mirrored[0])
    CHECK((!mirrored[1].contains(image) || mirrored[1][image] != side));
  loader.restart(0);
  CHECK(loader.next().labels.to_vector() == Values(order[0].begin(), order[0].begin() + 16));
}

DEVICE_TEST("augmentation keeps to its ranges, and shards are slices of the CPU's batch") {
  const ImageSet set = counting_images(device, 200, {1, 5, 5});
  const Batch shifted =
      DeviceLoader(set, {.batch = 200, .format = as_bytes(), .augmentation = {.shift = 2}}).next();
  std::set<double> centres;
  for (int64_t i = 0; i < 200; ++i)
    centres.insert(std::round(shifted.images.at({i, 0, 2, 2}) - shifted.labels.at({i})));
  CHECK(centres.size() == 25);

  const ImageSet white{full({500, 1, 1, 1}, 255, {DType::UInt8, device}),
                       zeros({500}, {DType::Int64, device})};
  const Values levels =
      DeviceLoader(white, {.batch = 500, .augmentation = {.brightness = 0.2, .contrast = 0.1}})
          .next()
          .images.to_vector();
  CHECK(std::abs(*std::min_element(levels.begin(), levels.end()) - 0.74) <= 0.02);
  CHECK(std::abs(*std::max_element(levels.begin(), levels.end()) - 1.29) <= 0.03);

  DeviceLoaderOptions options{.batch = 10, .augmentation = {Mirror::Random, 2, 0.1, 0.1}, .seed = 4};
  const Batch whole = DeviceLoader(set.to(Device::CPU), options).next(4);
  options.shard = {2, 3};
  const Batch share = DeviceLoader(set, options).next(4);
  CHECK(close(share.images, whole.images.rows(6, 4), 1e-6));
  CHECK(same(share.labels, whole.labels.rows(6, 4)));
}

TEST_CASE("CIFAR-10 is read from its folder or the parent, and faults are named") {
  const ScratchFolder folder;
  const std::string file = folder / "cifar-10-batches-bin/test_batch.bin";
  CHECK_ERROR(load_cifar10(folder / "absent", Split::Test), "absent", "does not exist");
  CHECK_ERROR(load_cifar10(folder.path, Split::Train), "data_batch_1.bin");
  write_file(folder / "data_batch_1", "pickle");
  CHECK_ERROR(load_cifar10(folder.path, Split::Train), "Python version");
  std::filesystem::create_directory(folder / "cifar-10-batches-bin");
  std::string bytes = cifar_batch();
  write_file(file, bytes);
  for (const std::string& path : {folder.path, folder / "cifar-10-batches-bin/"}) {
    const ImageSet set = load_cifar10(path, Split::Test);
    CHECK(set.images.shape() == Shape{10000, 3, 32, 32});
    CHECK(set.images.at({1, 1, 1, 1}) == 42);
    CHECK(set.classes.at(static_cast<size_t>(set.labels.at({13}))) == "cat");
  }
  CHECK_ERROR(load_cifar10(file, Split::Test), "expected the folder");
  bytes[3073] = 10;
  write_file(file, bytes);
  CHECK_ERROR(load_cifar10(folder.path, Split::Test), "labels 0 to 9", "got 10 for image 1");
  write_file(file, bytes.substr(0, 3073));
  CHECK_ERROR(load_cifar10(folder.path, Split::Test), "test_batch.bin", "cut short");
}

TEST_CASE("IDX files are read gzipped or not, and faults are named") {
  using namespace std::string_literals;
  const ScratchFolder folder;
  const std::string images =
      "\0\0\x08\x03\0\0\0\x02\0\0\0\x1c\0\0\0\x1c"s + std::string(size_t{2} * 28 * 28, 5);
  const std::string labels = "\0\0\x08\x01\0\0\0\x02\x09\x01"s;
  const auto load = [&] { return load_fashion_mnist(folder.path, Split::Test); };
  CHECK_ERROR(load(), "cannot open", "t10k-images");
  write_gzip(folder / "t10k-images-idx3-ubyte.gz", images);
  write_file(folder / "t10k-labels-idx1-ubyte", labels);
  CHECK(load().images.shape() == Shape{2, 1, 28, 28});
  CHECK(near(load().labels, {9, 1}));
  for (const auto& [bytes, message] : {std::pair{labels.substr(0, 9), "cut short"},
                                       {labels + "x", "longer"},
                                       {images, "another header"},
                                       {"\0\0\x08\x01\xff\xff\xff\xff"s, "cut short"},
                                       {"\0\0\x08\x01\0\0\0\x01\x01"s, "each of the 1"}}) {
    write_file(folder / "t10k-labels-idx1-ubyte", bytes);
    CHECK(fails_with(load, {message}));
  }
}
