#pragma once

#include <ballast/autograd/number.h>
#include <ballast/core/ops/integer.h>

// Elementwise ops on integers and masks. Each checks its operands, and none is recorded.
namespace ballast::detail {

struct UnaryFunction;

inline bool is_integer(const Tensor& x) { return x.defined() && !is_floating(x.dtype()); }

// The result has the type of the tensors, for relations too. A number must be whole.
Tensor integer_op(const char* op, IntegerFormula formula, const Tensor& a, const Tensor& b);
Tensor integer_op(const char* op, IntegerFormula formula, const Tensor& a, Number b);
Tensor integer_op(const char* op, IntegerFormula formula, Number a, const Tensor& b);

// Undefined unless the function gives integers for integers.
Tensor integer_unary(const char* op, const Tensor& x, const UnaryFunction& function);

// A tensor without axes that holds `value` in the type of `x`, which it must fit.
Tensor constant_for(const char* op, const Tensor& x, Number value);

}  // namespace ballast::detail
