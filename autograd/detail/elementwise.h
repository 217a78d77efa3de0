#pragma once

#include <ballast/core/kernels/formulas.h>
#include <ballast/core/tensor.h>

namespace ballast::detail {

Tensor apply_unary(const char* op, int formula, formula::Keeps keeps, const Tensor& x, double a, double b,
                   bool in_place);

// A differentiable op from a formula of core/kernels/formulas.h and its constants.
template <class Formula>
Tensor unary(const char* op, const Tensor& x, double a = 0, double b = 0) {
  return apply_unary(op, Formula::kIndex, Formula::kKeeps, x, a, b, false);
}

// The same, overwriting `x`.
template <class Formula>
Tensor unary_in_place(const char* op, const Tensor& x) {
  static_assert(Formula::kKeeps != formula::Keeps::Input);
  return apply_unary(op, Formula::kIndex, Formula::kKeeps, x, 0, 0, true);
}

Tensor apply_binary(const char* op, int formula, const Tensor& a, const Tensor& b, double constant);

// A binary formula over operands that broadcast. It is not recorded.
template <class Formula>
Tensor binary(const char* op, const Tensor& a, const Tensor& b, double constant = 1) {
  return apply_binary(op, Formula::kIndex, a, b, constant);
}

// The gradient of broadcasting: the sum over the axes that were repeated.
Tensor sum_to(const Tensor& gradient, const Shape& shape);

}  // namespace ballast::detail
