#pragma once

#include <ballast/core/tensor.h>

namespace ballast {

/// For interpolate().
struct InterpolateOptions {
  bool align_corners =
      false;  ///< the centres of the corner pixels coincide, instead of the edges of the maps
};

/// Resizes the maps of x [N, C, H, W] bilinearly, without antialiasing.
Tensor interpolate(const Tensor& x, Size2 size, const InterpolateOptions& options = {});

}  // namespace ballast
