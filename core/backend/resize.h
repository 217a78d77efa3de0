#pragma once

#include <ballast/core/backend/backend.h>
#include <ballast/core/tensor.h>

namespace ballast::detail {

// Bilinear interpolation between tensors [N, C, H, W] of one layout.
struct ResizeBackend {
  virtual void forward(const Tensor& y, const Tensor& x, bool align_corners) const = 0;
  virtual void backward(const Tensor& dx, const Tensor& dy, bool align_corners) const = 0;

  static const ResizeBackend& cpu();
  static const ResizeBackend& cuda();
};

}  // namespace ballast::detail
