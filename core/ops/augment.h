#pragma once

#include <ballast/core/data/pixel_format.h>
#include <ballast/core/kernels/augment_choices.h>
#include <ballast/core/ops/launch.h>

// Augmentation of a batch [N, C, H, W]. One kernel draws all choices, and the others follow them, so the
// launches are the same whatever was drawn.
namespace ballast::detail {

// Draws the choices, and advances the cursor.
struct PlanAugmentation {
  Tensor steps;     // ImageStep [stages, N] as bytes: TrivialAugment's, then one for each jitter
  Tensor finishes;  // ImageFinish [N] as bytes
  Tensor cursor;    // int64 [2]: the seed, and the number of batches so far
  int64_t first;    // this rank's first position in the batch
  Size2 size;
  AugmentRecipe recipe;

  template <class Exec>
  void run() const;
};

// The same step for all images.
struct RepeatStep {
  Tensor steps;
  ImageAdjustment kind;
  float amount;
  Size2 size;

  template <class Exec>
  void run() const;
};

// One stage, on bytes.
struct AdjustImages {
  Tensor y, x, steps;
  Tensor counts;  // int64 [N, C, 256], zeros
  Tensor tables;  // uint8 [N, C, 256], scratch
  bool bilinear;

  template <class Exec>
  void run() const;
};

// Mirrors, normalizes if `x` is bytes, erases and mixes.
struct FinishImages {
  Tensor y, x, finishes;
  const PixelFormat& format;
  double erased_value;
  bool noise;

  template <class Exec>
  void run() const;
};

// Moves masks [N, K, H, W] of any type as their images moved. `steps` is the first stage, or undefined.
struct FollowImages {
  Tensor y, x, steps, finishes;
  Tensor fill;  // one element

  template <class Exec>
  void run() const;
};

// y [N, K] from int64 labels [N], or from targets like `y`.
struct MixTargets {
  Tensor y, x, finishes;

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/augment_pixels.h>
#include <ballast/core/kernels/augment_plan.h>

namespace ballast::detail {

template <class Exec>
void PlanAugmentation::run() const {
  const int64_t count = finishes.size(0);
  Exec::for_each(
      count, DrawAugmentation{static_cast<ImageStep*>(write_bytes(steps)),
                              static_cast<ImageFinish*>(write_bytes(finishes)), read<int64_t>(cursor), count,
                              first, int(size.height), int(size.width), recipe});
  Exec::for_each(1, Increment{write<int64_t>(cursor) + 1});
}

template <class Exec>
void RepeatStep::run() const {
  Exec::for_each(steps.size(0), CopyStep{static_cast<ImageStep*>(write_bytes(steps)),
                                         step_of(kind, amount, int(size.height), int(size.width))});
}

template <class Exec>
void AdjustImages::run() const {
  const ImageStrides at(x);
  const auto* plan = static_cast<const ImageStep*>(read_bytes(steps));
  Exec::for_each_team(x.size(0) * at.height, at.width,
                      CountLevels{write<int64_t>(counts), read<uint8_t>(x), plan, at});
  Exec::for_each(x.size(0) * at.channels,
                 MakeLevelTable{write<uint8_t>(tables), read<int64_t>(counts), plan, at});
  Exec::for_each(at.pixels,
                 AdjustPixel{write<uint8_t>(y), read<uint8_t>(x), read<uint8_t>(tables), plan, at, bilinear});
}

template <class Exec>
void FinishImages::run() const {
  with_wide_type(y.dtype(), [&]<class A>(A) {
    const FinishPixel<A> finish{write_bytes(y),
                                read_bytes(x),
                                static_cast<const ImageFinish*>(read_bytes(finishes)),
                                ImageStrides(y),
                                ImageStrides(x),
                                y.dtype(),
                                x.dtype(),
                                A(erased_value),
                                noise,
                                x.dtype() == DType::UInt8 ? ByteNormalizer<A>(format) : ByteNormalizer<A>()};
    Exec::for_each(finish.to.pixels, finish);
  });
}

template <class Exec>
void FollowImages::run() const {
  const ImageStrides at(x);
  Exec::for_each(
      at.pixels,
      FollowPixel{static_cast<char*>(write_bytes(y)), static_cast<const char*>(read_bytes(x)),
                  static_cast<const char*>(read_bytes(fill)),
                  static_cast<const ImageStep*>(read_bytes(steps)),
                  static_cast<const ImageFinish*>(read_bytes(finishes)), at, int(size_of(x.dtype()))});
}

template <class Exec>
void MixTargets::run() const {
  with_wide_type(y.dtype(), [&]<class A>(A) {
    const bool labels = x.dtype() == DType::Int64;
    Exec::for_each(y.numel(), MixTarget<A>{write<A>(y), labels ? nullptr : read<A>(x),
                                           labels ? read<int64_t>(x) : nullptr,
                                           static_cast<const ImageFinish*>(read_bytes(finishes)), y.size(0),
                                           Divisor(y.shape().numel(1)), Exec::faults()});
  });
}

}  // namespace ballast::detail
#endif
