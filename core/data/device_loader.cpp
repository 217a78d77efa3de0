#include <ballast/core/data/detail/cursor_state.h>
#include <ballast/core/data/detail/shard_check.h>
#include <ballast/core/data/device_loader.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/pixel_check.h>
#include <ballast/core/ops/images.h>
#include <ballast/core/ops/random.h>

#include <algorithm>
#include <cmath>

namespace ballast {

using namespace detail;

namespace {

constexpr int64_t kLargestSide = 1 << 15;

void check_source(const char* op, const ImageSet& set, const PixelFormat& format, int64_t shift) {
  expect_tensor(op, "the images", set.images);
  const Shape& shape = set.images.shape();
  expect(set.images.dtype() == DType::UInt8 && shape.rank() == 4 &&
             set.images.layout() == Layout::ChannelsFirst && shape[1] >= 1 && shape[1] <= kMaxImageChannels &&
             std::max(shape[2], shape[3]) <= kLargestSide,
         op, "expected channels-first uint8 images [N, 1 to 4, H, W], got ", set.images.layout(), " ",
         describe(set.images));
  expect_matches(op, "the labels", set.labels, {shape[0]}, DType::Int64, set.images.device());
  expect(shift >= 0 && shift < std::min(shape[2], shape[3]), op, "expected a shift below the image size ",
         Size2(shape[2], shape[3]), ", got ", shift);
  check_pixel_format(op, format, shape[1]);
}

Tensor make_plans(const ImageSet& set, int64_t count) {
  return empty({count, kImagePlanBytes}, {DType::UInt8, set.images.device()});
}

Tensor render(const ImageSet& set, const Tensor& plans, const PixelFormat& format, Size2 size) {
  if (size == Size2()) size = {set.images.size(2), set.images.size(3)};
  Tensor batch = empty({plans.size(0), set.images.size(1), size.height, size.width},
                       {format.dtype, plans.device(), format.layout});
  launch(plans.device(), RenderImages{batch, set.images, plans, format});
  return batch;
}

}  // namespace

DeviceLoader::DeviceLoader(ImageSet set, DeviceLoaderOptions options)
    : set_(std::move(set)), options_(std::move(options)) {
  constexpr const char* kOp = "DeviceLoader";
  check_source(kOp, set_, options_.format, options_.augmentation.shift);
  expect(options_.batch >= 1 && options_.batch <= set_.size(), kOp, "expected a batch of 1 to ", set_.size(),
         " images, got ", options_.batch);
  expect_shard(kOp, options_.shard);
  expect_at_least(kOp, "brightness", options_.augmentation.brightness, 0);
  expect_at_least(kOp, "contrast", options_.augmentation.contrast, 0);
  cursor_ = empty({2}, set_.labels.options());
  restart(options_.seed);
}

void DeviceLoader::restart(uint64_t seed) { launch(cursor_.device(), RestartRandom{cursor_, seed}); }

NamedTensors DeviceLoader::state() const { return cursor_state(cursor_, set_.size(), options_.batch); }

Batch DeviceLoader::next(Size2 size) {
  expect(size == Size2() ||
             (std::min(size.height, size.width) > 0 && std::max(size.height, size.width) <= kLargestSide),
         "DeviceLoader::next", "expected a size of 1 to ", kLargestSide, " pixels, got ", size);
  const int64_t count = options_.shard.size(options_.batch);
  const Tensor plans = make_plans(set_, count);
  const Tensor labels = empty({count}, set_.labels.options());
  launch(plans.device(),
         PlanRandomImages{plans, labels, cursor_, set_.labels, options_.batch,
                          options_.shard.first(options_.batch), options_.shuffle, options_.augmentation});
  return {render(set_, plans, options_.format, size), labels};
}

Batch image_batch(const ImageSet& set, int64_t first, int64_t count, const PixelFormat& format,
                  const ImageView& view) {
  check_source("image_batch", set, format, std::max(std::abs(view.down), std::abs(view.right)));
  expect(first >= 0 && count >= 0 && first <= set.size() - count, "image_batch",
         "expected images among the set's ", set.size(), ", got ", count, " from ", first);
  const Tensor plans = make_plans(set, count);
  launch(plans.device(), PlanFixedImages{plans, first, view});
  return {render(set, plans, format, 0), set.labels.rows(first, count)};
}

}  // namespace ballast
