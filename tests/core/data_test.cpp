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

}  // namespace

DEVICE_TEST("fixed views normalize, shift with reflection, and then mirror") {
  const ImageSet set = counting_images(device, 3, {2, 2, 3});
  for (const Layout layout : kLayouts) {
    CHECK(near(image_batch(set, 1, 1, as_bytes(layout)).inputs, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}));
    CHECK(near(image_batch(set, 0, 1, as_bytes(layout), {1, 1}).inputs,
               {4, 5, 4, 1, 2, 1, 10, 11, 10, 7, 8, 7}));
    CHECK(near(image_batch(set, 0, 1, as_bytes(layout), {0, -1, true}).inputs,
               {1, 0, 1, 4, 3, 4, 7, 6, 7, 10, 9, 10}));
  }
  const Batch batch = image_batch(set, 2, 1, {{0.1, 0.2}, {0.5, 2}, DType::Float16});
  CHECK(batch.inputs.at({0, 1, 0, 0}) == doctest::Approx((8.0 / 255 - 0.2) / 2).epsilon(1e-4));
  CHECK(near(batch.targets, {2}));
  CHECK_ERROR(image_batch(set, 2, 2, {}), "image_batch", "3");
  CHECK_ERROR(image_batch(set, 0, 1, {}, {2, 0}), "image_batch", "shift");
  CHECK_ERROR(DeviceLoader(set, {.batch = 4}), "DeviceLoader", "1 to 3", "got 4");
  CHECK_ERROR(DeviceLoader(set, {.batch = 1, .format = {{0, 0, 0}}}), "DeviceLoader", "1 or 2");
}

DEVICE_TEST("resizing is bilinear, with half-pixel centres") {
  DeviceLoader loader(counting_images(device, 1, {1, 4, 4}), {.batch = 1, .format = as_bytes()});
  CHECK(near(loader.next(2).inputs, {2.5, 4.5, 10.5, 12.5}));
  CHECK(near(loader.next({1, 3}).inputs, {6 + 1.0 / 6, 7.5, 9 - 1.0 / 6}));
  CHECK(near(loader.next({1, 8}).inputs, {6, 6.25, 6.75, 7.25, 7.75, 8.25, 8.75, 9}));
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
  CHECK(loader.next().targets.to_vector() == Values(order[0].begin(), order[0].begin() + 16));
}

DEVICE_TEST("augmentation keeps to its ranges, and shards are slices of the CPU's batch") {
  const ImageSet set = counting_images(device, 200, {1, 5, 5});
  const Batch shifted =
      DeviceLoader(set, {.batch = 200, .format = as_bytes(), .augmentation = {.shift = 2}}).next();
  std::set<double> centres;
  for (int64_t i = 0; i < 200; ++i)
    centres.insert(std::round(shifted.inputs.at({i, 0, 2, 2}) - shifted.targets.at({i})));
  CHECK(centres.size() == 25);

  const ImageSet white{full({500, 1, 1, 1}, 255, {DType::UInt8, device}),
                       zeros({500}, {DType::Int64, device})};
  const Values levels =
      DeviceLoader(white, {.batch = 500, .augmentation = {.brightness = 0.2, .contrast = 0.1}})
          .next()
          .inputs.to_vector();
  CHECK(std::abs(*std::min_element(levels.begin(), levels.end()) - 0.74) <= 0.02);
  CHECK(std::abs(*std::max_element(levels.begin(), levels.end()) - 1.29) <= 0.03);

  DeviceLoaderOptions options{.batch = 10, .augmentation = {Mirror::Random, 2, 0.1, 0.1}, .seed = 4};
  const Batch whole = DeviceLoader(set.to(Device::CPU), options).next(4);
  options.shard = {2, 3};
  const Batch share = DeviceLoader(set, options).next(4);
  CHECK(close(share.inputs, whole.inputs.rows(6, 4), 1e-6));
  CHECK(same(share.targets, whole.targets.rows(6, 4)));
}
