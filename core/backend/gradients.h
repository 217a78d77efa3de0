#pragma once

#include <ballast/core/backend/backend.h>
#include <ballast/core/tensor.h>

namespace ballast::detail {

// What to do with gradients whose squared norm is known.
struct GradientVerdict {
  Tensor squares{};  // float64 []
  Tensor norm{};     // float64 []: written, without the loss scale
  Tensor factor{};   // float64 []: written; it removes the loss scale, and clips
  double max_norm;   // may be infinite
  Tensor scaler{};   // float64 [3]: the loss scale, the steps since it changed, and the steps skipped in all
  Tensor skip{};     // int32 []: written, with a scaler
  double growth = 0;
  double backoff = 0;
  double growth_interval = 0;
};

// Work on many tensors at once. Those of a call are all float32 or all float64, except in copy_if().
struct GradientBackend {
  // The sums of the squares of fixed pieces of the tensors, as a float64 vector.
  virtual Tensor squares(const Tensors& tensors) const = 0;
  virtual void judge(const GradientVerdict& verdict) const = 0;
  virtual void scale(const Tensors& tensors, const Tensor& factor) const = 0;
  // If the int32 `condition` is undefined or not 0.
  virtual void copy_if(const Tensors& targets, const Tensors& sources, const Tensor& condition) const = 0;

  static const GradientBackend& cpu();
  static const GradientBackend& cuda();
};

}  // namespace ballast::detail
