#pragma once

#include <ballast/core/tensor.h>

// Pooling. Windows slide over x [N, C, H, W], and output sizes round down.
namespace ballast {

/// For max_pool2d(), avg_pool2d() and their layers.
struct Pool2dOptions {
  Size2 stride = 0;   ///< 0 means the window's size
  Size2 padding = 0;  ///< at most half the window
};

/// The largest value of each window. Of equal ones, the first gets the gradient.
Tensor max_pool2d(const Tensor& x, Size2 window, const Pool2dOptions& options = {});
/// The mean of each window, in which padding counts as zeros.
Tensor avg_pool2d(const Tensor& x, Size2 window, const Pool2dOptions& options = {});
/// The largest value of each map, as [N, C], for any number of spatial axes.
Tensor global_max_pool(const Tensor& x);
/// The same for the mean.
Tensor global_avg_pool(const Tensor& x);

}  // namespace ballast
