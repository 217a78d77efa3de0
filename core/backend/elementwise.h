#pragma once

#include <ballast/core/backend/backend.h>

namespace ballast::detail {

struct CopyBackend {
  // Converts between any two types. `target` repeats no element.
  virtual void copy(const Shape& shape, const Strided& target, const Strided& source) const = 0;
  virtual void fill(const Tensor& x, double value) const = 0;
  // Writes 0, 1, 2, ... to an int64 tensor.
  virtual void count_up(const Tensor& x) const = 0;

  static const CopyBackend& cpu();
  static const CopyBackend& cuda();
};

// A formula is named by its place in the lists of core/kernels/formulas.h. `a` and `b` are its constants.
struct ElementwiseBackend {
  // The tensors have one shape, type and layout, and an output may be an input.
  virtual void unary(int formula, const Tensor& y, const Tensor& x, double a, double b) const = 0;
  virtual void unary_backward(int formula, const Tensor& dx, const Tensor& dy, const Tensor& saved, double a,
                              double b) const = 0;
  virtual void binary(int formula, const Tensor& y, const Strided& left, const Strided& right,
                      double a) const = 0;

  static const ElementwiseBackend& cpu();
  static const ElementwiseBackend& cuda();
};

}  // namespace ballast::detail
