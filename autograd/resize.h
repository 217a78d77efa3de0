#pragma once

#include <ballast/core/tensor.h>

namespace ballast {

/// For interpolate().
struct InterpolateOptions {
  /// The centres of the corner pixels coincide, instead of the edges of the maps.
  bool align_corners = false;
};

/// Resizes the maps of x [N, C, H, W] bilinearly, without antialiasing.
Tensor interpolate(const Tensor& x, Size2 size, const InterpolateOptions& options = {});

}  // namespace ballast
