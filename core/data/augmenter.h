#pragma once

#include <ballast/core/data/augmentation.h>
#include <ballast/core/data/dataset.h>
#include <ballast/core/data/pixel_format.h>
#include <ballast/core/data/shard.h>
#include <ballast/core/data/transforms.h>

/// @file
/// Augmenting whole batches on their device.

namespace ballast {

/// One change to uint8 images [N, C, H, W] of one or three channels, on their device, as by torchvision's
/// function of that name. What comes in from outside the image is black.
Tensor adjust_images(const Tensor& images, ImageAdjustment kind, double amount = 0,
                     Resample filter = Resample::Nearest);

/// torchvision's ColorJitter. The changes come in a random order, which is drawn for each image.
struct ColorJitterOptions {
  double brightness = 0;  ///< The factor is uniform between max(0, 1 - this) and 1 + this.
  double contrast = 0;    ///< Bounds the factor of the contrast, in the way of `brightness`.
  double saturation = 0;  ///< Bounds the factor of the saturation, in the way of `brightness`.
  double hue = 0;         ///< The shift is uniform within this many turns, at most 0.5.
};

/// torchvision's RandomErasing (Zhong, Zheng, Kang, Li and Yang, 2020), but that it is off by default.
struct RandomErasingOptions {
  double p = 0;                                 ///< The probability that an image loses a box.
  std::pair<double, double> scale{0.02, 0.33};  ///< The bounds on the fraction of the area.
  std::pair<double, double> ratio{0.3, 3.3};    ///< The bounds on the box's height over its width.
  double value = 0;                             ///< What fills the box, after normalization.
  bool noise = false;                           ///< Adds standard normal noise to `value`.
};

/// The options of Augmenter. By default it only normalizes.
struct AugmenterOptions {
  double flip = 0;               ///< The probability of mirroring left and right.
  bool trivial_augment = false;  ///< Applies torchvision's TrivialAugmentWide (Müller and Hutter, 2021).
  ColorJitterOptions color_jitter{};  ///< Is off by default, and needs uint8 images.
  PixelFormat format{};            ///< How bytes become the result; floating-point inputs stay as they are.
  RandomErasingOptions erasing{};  ///< Is off by default, and follows the normalization.
  double mixup = 0;                ///< The alpha of mixup's Beta(alpha, alpha), or 0 for no mixup.
  double cutmix = 0;    ///< The alpha of CutMix, or 0 for none. With both, each batch takes one of them.
  int64_t classes = 0;  ///< The number of classes, which is needed to mix integer labels.
  uint64_t seed = 0;    ///< Decides all draws, on which manual_seed() has no effect.
  Device device = Device::CPU;          ///< Batches must already be on it.
  Shard shard{};                        ///< Ranks with equal slices get the draws of one batch.
  double mix_probability = 1;           ///< The probability that a batch gets mixup or CutMix at all.
  Resample filter = Resample::Nearest;  ///< Resamples the shears and rotations of images.
  double mask_fill = 255;               ///< A mask's value where its image came in from outside.
};

/// Augments whole batches on their device: TrivialAugment, colour jitter, mirroring, normalization, erasing,
/// and then mixup or CutMix of each image with the one before it. Its position lives on the device, so a call
/// can be captured in a Graph.
class Augmenter {
 public:
  /// Starts at the first batch.
  explicit Augmenter(AugmenterOptions options = {});

  /// The inputs are [N, C, H, W], as uint8 from to_byte_tensor(). Floating-point ones, which are normalized
  /// already, can only be mirrored, erased and mixed. No gradient passes.
  ///
  /// With mixup or CutMix, labels [N] come back as float32 probabilities [N, classes], and other targets [N]
  /// or [N, K] are blended. Targets [N, H, W] or [N, K, H, W] are masks: they move with their images, and are
  /// not erased. Mixup refuses them.
  Batch operator()(const Batch& batch);

  /// The seed and the number of batches so far, for a Checkpoint.
  NamedTensors state() const { return {{"cursor", cursor_}}; }

 private:
  AugmenterOptions options_;
  Tensor cursor_;
};

}  // namespace ballast
