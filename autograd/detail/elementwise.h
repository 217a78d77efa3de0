#pragma once

#include <ballast/core/ops/binary.h>

namespace ballast::detail {

struct UnaryFunction;

// A differentiable op from a formula of core/ops/unary.h. One that does not keep its input may overwrite it.
Tensor unary(const char* op, const Tensor& x, const UnaryFunction& function, bool in_place = false);

// Both are floating-point tensors of one type and device.
void check_operands(const char* op, const Tensor& a, const Tensor& b);

// A binary formula over operands that broadcast. It is not recorded.
Tensor binary(const char* op, BinaryFormula formula, const Tensor& a, const Tensor& b, double constant = 1);

// weight * x, recorded. Where the weight is 0 so is the result, even if x is infinite; and the same in
// backward.
Tensor weighted(const char* op, const Tensor& weight, const Tensor& x);

// The gradient of broadcasting: the sum over the axes that were repeated.
Tensor sum_to(const Tensor& gradient, const Shape& shape);

// The gradients {dx, dfactor} of y = x * factor, or of x / factor if `divide`, in one pass. `kept` is x, or y
// if `divide`; dx goes to `dx`, which is optional and may be `dy`. The caller has asked scales_in_one_pass().
Tensors scale_gradients(const Tensor& dx, const Tensor& dy, const Tensor& kept, const Tensor& factor,
                        bool divide);
// Whether `factor` is repeated over an x of this shape, which is not, and the device has a kernel for that.
bool scales_in_one_pass(const Tensor& dy, const Shape& x, const Shape& factor);

}  // namespace ballast::detail
