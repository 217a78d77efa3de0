#pragma once

#include <ballast/core/tensor.h>

// Reductions of floating-point tensors. They add in a fixed order, in at least float32. Reduced axes
// disappear, or with `keepdim` stay with size 1.
namespace ballast {

/// Over all elements, or over `axes`.
Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, const std::vector<int>& axes, bool keepdim = false);
/// Over all elements, or over `axes`. The mean of none is NaN.
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, const std::vector<int>& axes, bool keepdim = false);
/// Of equal values, the first gets the gradient. NaN counts as the largest, and as the smallest.
Tensor max(const Tensor& x);
Tensor max(const Tensor& x, const std::vector<int>& axes, bool keepdim = false);
Tensor min(const Tensor& x);
Tensor min(const Tensor& x, const std::vector<int>& axes, bool keepdim = false);

/// The first position of the largest value along `axis`, as int64. NaN counts as the largest.
Tensor argmax(const Tensor& x, int axis, bool keepdim = false);

}  // namespace ballast
