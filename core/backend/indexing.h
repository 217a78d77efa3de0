#pragma once

#include <ballast/core/backend/backend.h>
#include <ballast/core/detail/geometry.h>

namespace ballast::detail {

// Ops along one axis. Their tensors have one layout, and differ at most in the length of that axis.
struct IndexingBackend {
  // y[i] = x[index[i]], with an int64 index. One out of range is a fault.
  virtual void gather(const Tensor& y, const Tensor& x, const Tensor& index, int axis) const = 0;
  // total[index[i]] += values[i], in the order of i. `total` has the wide type.
  virtual void scatter_add(const Tensor& total, const Tensor& values, const Tensor& index,
                           int axis) const = 0;
  virtual void softmax(const Tensor& y, const Tensor& x, int axis, bool logarithm) const = 0;
  // `dx` may be `dy`.
  virtual void softmax_backward(const Tensor& dx, const Tensor& dy, const Tensor& x, int axis,
                                bool logarithm) const = 0;

  static const IndexingBackend& cpu();
  static const IndexingBackend& cuda();
};

}  // namespace ballast::detail
