#pragma once

#include <ballast/core/backend/backend.h>
#include <ballast/core/data/device_loader.h>

namespace ballast::detail {

// Which part of which training batch to draw.
struct BatchDraw {
  Tensor cursor;  // int64 [2]: the seed, and the number of batches drawn so far
  Tensor labels;  // of the whole set
  int64_t batch = 0;
  int64_t first = 0;  // this rank's first position in the batch
  bool shuffle = false;
  Augmentation augmentation;
};

// A batch is made in two steps: one plan per image, kImagePlanBytes each, then the pixels.
constexpr int64_t kImagePlanBytes = 32;

struct ImageBackend {
  // Also gathers the labels, and advances the cursor.
  virtual void plan_random(const Tensor& plans, const Tensor& labels, const BatchDraw& draw) const = 0;
  virtual void plan_fixed(const Tensor& plans, int64_t first, const ImageView& view) const = 0;
  virtual void render(const Tensor& batch, const Tensor& images, const Tensor& plans,
                      const PixelFormat& format) const = 0;

  static const ImageBackend& cpu();
  static const ImageBackend& cuda();
};

}  // namespace ballast::detail
