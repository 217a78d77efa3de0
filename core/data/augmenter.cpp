#include <ballast/core/data/augmenter.h>
#include <ballast/core/data/detail/shard_check.h>
#include <ballast/core/detail/lineage.h>
#include <ballast/core/detail/pixel_check.h>
#include <ballast/core/ops/augment.h>
#include <ballast/core/ops/random.h>

#include <algorithm>
#include <cmath>

namespace ballast {

using namespace detail;

namespace {

constexpr const char* kAugmenter = "Augmenter";

// `colour` is whether their bytes are to be adjusted.
void check_image_batch(const char* op, const Tensor& images, bool colour) {
  expect_tensor(op, "the images", images);
  const Shape& shape = images.shape();
  const bool bytes = images.dtype() == DType::UInt8;
  expect(shape.rank() == 4 && shape.numel(1) > 0 &&
             *std::max_element(shape.begin() + 1, shape.end()) <= kMaxImageSide,
         op, "expected images [N, C, H, W] with sides of 1 to ", kMaxImageSide, ", got ", shape);
  if (colour) {
    expect(bytes && (shape[1] == 1 || shape[1] == 3), op,
           "expected uint8 images of 1 or 3 channels, as to_byte_tensor() gives, got ", describe(images));
  }
  expect(bytes ? shape[1] <= kMaxImageChannels : is_floating(images.dtype()), op,
         "expected floating-point images, or uint8 ones of up to ", kMaxImageChannels, " channels, got ",
         describe(images));
  expect(!learns(impl(images)) && impl(images).tape.expired(), op,
         "is not recorded, so its images would get no gradient; pass their detach()");
}

template <class Plan>
Tensor plans_for(int64_t count, Device device) {
  return empty({count, sizeof(Plan)}, {DType::UInt8, device});
}

Tensor adjusted(const Tensor& images, const Tensor& steps, Resample filter) {
  Tensor result = empty_like(images);
  const Shape levels{images.size(0), images.size(1), 256};
  const Device device = images.device();
  launch(device, AdjustImages{result, images, steps, zeros(levels, {DType::Int64, device}),
                              empty(levels, {DType::UInt8, device}), filter == Resample::Bilinear});
  return result;
}

void expect_up_to(const char* op, const char* role, double value, double low, double high) {
  expect(value >= low && value <= high, op, "expected ", role, " in [", low, ", ", high, "], got ", value);
}

// Far beyond any use, and small enough that no product with a level or a position overflows.
constexpr double kLargestAmount = 1e6;

void check_augmenter_options(const AugmenterOptions& options) {
  expect_fraction(kAugmenter, "flip", options.flip);
  expect_fraction(kAugmenter, "erasing.p", options.erasing.p);
  expect_fraction(kAugmenter, "mix_probability", options.mix_probability);
  const ColorJitterOptions& jitter = options.color_jitter;
  expect_up_to(kAugmenter, "brightness", jitter.brightness, 0, kLargestAmount);
  expect_up_to(kAugmenter, "contrast", jitter.contrast, 0, kLargestAmount);
  expect_up_to(kAugmenter, "saturation", jitter.saturation, 0, kLargestAmount);
  expect_up_to(kAugmenter, "hue", jitter.hue, 0, 0.5);
  expect_up_to(kAugmenter, "mixup", options.mixup, 0, kLargestAmount);
  expect_up_to(kAugmenter, "cutmix", options.cutmix, 0, kLargestAmount);
  const RandomErasingOptions& erasing = options.erasing;
  expect_fraction(kAugmenter, "erasing.scale", erasing.scale.second);
  expect_up_to(kAugmenter, "the lower erasing.scale", erasing.scale.first, 0, erasing.scale.second);
  expect_up_to(kAugmenter, "erasing.ratio", erasing.ratio.second, 1 / kLargestAmount, kLargestAmount);
  expect_up_to(kAugmenter, "the lower erasing.ratio", erasing.ratio.first, 1 / kLargestAmount,
               erasing.ratio.second);
  expect(options.classes >= 0, kAugmenter, "expected 0 or more classes, got ", options.classes);
  expect_shard(kAugmenter, options.shard);
}

AugmentRecipe recipe_from(const AugmenterOptions& options) {
  const auto narrow = [](double value) { return static_cast<float>(value); };
  const RandomErasingOptions& erasing = options.erasing;
  AugmentRecipe recipe{
      .flip = narrow(options.flip),
      .trivial = options.trivial_augment,
      .erase = narrow(erasing.p),
      .erase_area = {narrow(erasing.scale.first), narrow(erasing.scale.second)},
      .erase_log_ratio = {narrow(std::log(erasing.ratio.first)), narrow(std::log(erasing.ratio.second))},
      .mixup = narrow(options.mixup),
      .cutmix = narrow(options.cutmix)};
  recipe.mix = recipe.mixup > 0 || recipe.cutmix > 0 ? narrow(options.mix_probability) : 0;
  const ColorJitterOptions& jitter = options.color_jitter;
  for (const auto& [kind, reach] : {std::pair(ImageAdjustment::Brightness, jitter.brightness),
                                    std::pair(ImageAdjustment::Contrast, jitter.contrast),
                                    std::pair(ImageAdjustment::Saturation, jitter.saturation),
                                    std::pair(ImageAdjustment::Hue, jitter.hue)}) {
    if (reach == 0) continue;
    const bool shift = kind == ImageAdjustment::Hue;
    recipe.jitter[recipe.jitters] = kind;
    recipe.jitter_low[recipe.jitters] = narrow(shift ? -reach : std::max(1 - reach, 0.0));
    recipe.jitter_high[recipe.jitters++] = narrow(shift ? reach : 1 + reach);
  }
  return recipe;
}

enum class TargetRole { Kept, Labels, Blended, Masks };

TargetRole role_of_targets(const Batch& batch, const AugmenterOptions& options) {
  const Tensor& targets = batch.targets;
  const bool mixes = options.mixup > 0 || options.cutmix > 0;
  if (!targets.defined()) return TargetRole::Kept;
  expect_tensor(kAugmenter, "the targets", targets);
  if (!mixes && (targets.rank() < 3 || (options.flip == 0 && !options.trivial_augment)))
    return TargetRole::Kept;
  const Tensor& images = batch.inputs;
  expect(targets.device() == images.device() && targets.rank() > 0 && targets.size(0) == images.size(0),
         kAugmenter, "expected a target for each of the images, ", describe(images), ", got ",
         describe(targets));
  expect(!learns(impl(targets)) && impl(targets).tape.expired(), kAugmenter,
         "is not recorded, so its targets would get no gradient; pass their detach()");
  if (targets.rank() >= 3) {
    const Size2 size(images.size(2), images.size(3));
    expect(targets.rank() <= 4 && Size2(targets.size(-2), targets.size(-1)) == size, kAugmenter,
           "expected masks [N, H, W] or [N, K, H, W] of the images' size ", size, ", got ", targets.shape());
    expect(options.mixup == 0, kAugmenter, "cannot blend masks by mixup; use cutmix alone");
    return TargetRole::Masks;
  }
  if (targets.rank() == 2 || is_floating(targets.dtype())) return TargetRole::Blended;
  expect(options.classes > 0, kAugmenter, "expected `classes` to be set, to mix labels, got 0");
  if (targets.device() == Device::CPU) {  // a GPU reports them at its next synchronization
    for (const int64_t label : targets.to_vector<int64_t>()) {
      expect(label >= 0 && label < options.classes, kAugmenter, "expected labels in [0, ", options.classes,
             "), got ", label);
    }
  }
  return TargetRole::Labels;
}

Tensor mask_fill_for(const Tensor& masks, double value) try {
  return full({}, value, {masks.dtype(), masks.device()});
} catch (const OutOfMemory&) {
  throw;
} catch (const Error&) {
  fail(kAugmenter, "expected a mask_fill that fits the masks' ", masks.dtype(), ", got ", value);
}

}  // namespace

Tensor adjust_images(const Tensor& images, ImageAdjustment kind, double amount, Resample filter) {
  constexpr const char* kOp = "adjust_images";
  using Kind = ImageAdjustment;
  check_image_batch(kOp, images, true);
  if (kind == Kind::Hue) expect_up_to(kOp, "a shift of hue", amount, -0.5, 0.5);
  if (kind == Kind::Solarize) expect_up_to(kOp, "a threshold", amount, 0, 256);
  if (kind >= Kind::Brightness && kind <= Kind::Sharpness)
    expect_up_to(kOp, "a factor", amount, 0, kLargestAmount);
  expect(kind != Kind::Posterize || (amount >= 0 && amount <= 8 && amount == std::floor(amount)), kOp,
         "expected 0 to 8 whole bits, got ", amount);
  expect_up_to(kOp, "an amount", amount, -kLargestAmount, kLargestAmount);
  if (kind == Kind::Rotate) amount = std::remainder(amount, 360);
  const Tensor steps = plans_for<ImageStep>(images.size(0), images.device());
  launch(images.device(),
         RepeatStep{steps, kind, static_cast<float>(amount), {images.size(2), images.size(3)}});
  return adjusted(images, steps, filter);
}

Augmenter::Augmenter(AugmenterOptions options) : options_(std::move(options)) {
  check_augmenter_options(options_);
  cursor_ = empty({2}, {DType::Int64, options_.device});
  launch(options_.device, RestartRandom{cursor_, options_.seed});
}

Batch Augmenter::operator()(const Batch& batch) {
  const Device device = options_.device;
  const AugmentRecipe recipe = recipe_from(options_);
  const int stages = (recipe.trivial ? 1 : 0) + recipe.jitters;
  Tensor images = batch.inputs;
  check_image_batch(kAugmenter, images, stages > 0);
  expect(images.device() == device, kAugmenter, "expected images on its device, ", device, ", got ",
         describe(images));
  const bool bytes = images.dtype() == DType::UInt8;
  const PixelFormat& format = options_.format;
  if (bytes) check_pixel_format(kAugmenter, format, images.size(1));
  const TargetRole role = role_of_targets(batch, options_);
  const Tensor fill = role == TargetRole::Masks ? mask_fill_for(batch.targets, options_.mask_fill) : Tensor();

  const int64_t count = images.size(0);
  const Size2 size(images.size(2), images.size(3));
  const Tensor steps = plans_for<ImageStep>(stages * count, device);
  const Tensor finishes = plans_for<ImageFinish>(count, device);
  launch(device, PlanAugmentation{steps, finishes, cursor_, options_.shard.index * count, size, recipe});
  for (int stage = 0; stage < stages; ++stage)
    images = adjusted(images, steps.rows(stage * count, count), options_.filter);
  Batch result{bytes ? empty(images.shape(), {format.dtype, device, format.layout}) : empty_like(images),
               batch.targets};
  launch(device, FinishImages{result.inputs, images, finishes, format, options_.erasing.value,
                              options_.erasing.noise});

  if (role == TargetRole::Masks) {
    const Tensor masks = batch.targets.rank() == 4
                             ? batch.targets
                             : batch.targets.reshape({count, 1, size.height, size.width});
    const Tensor moved = empty_like(masks);
    launch(device, FollowImages{moved, masks, recipe.trivial ? steps : Tensor(), finishes, fill});
    result.targets = moved.reshape(batch.targets.shape());
  } else if (role != TargetRole::Kept) {
    const bool labels = role == TargetRole::Labels;
    const DType wide = wide_type(batch.targets.dtype());
    result.targets = empty(labels ? Shape{count, options_.classes} : batch.targets.shape(), {wide, device});
    launch(device, MixTargets{result.targets, batch.targets.to(labels ? DType::Int64 : wide), finishes});
  }
  return result;
}

}  // namespace ballast
