#pragma once

#include <ballast/core/tensor.h>

namespace ballast {

/// For conv2d() and Conv2d. The defaults are PyTorch's.
struct Conv2dOptions {
  Size2 stride = 1;
  Size2 padding = 0;  ///< zeros, on both sides
  Size2 dilation = 1;
  int64_t groups = 1;
  bool bias = true;  ///< whether the Conv2d layer has one
};

/// Cross-correlates x [N, C, H, W] with weight [K, C / groups, R, S], and adds an optional bias [K]. It
/// computes in the type and layout of `x`; parameters may have that type or its wide_type().
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

}  // namespace ballast
