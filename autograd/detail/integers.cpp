#include <ballast/autograd/detail/integers.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/ops/unary.h>
#include <ballast/core/runtime/faults.h>
#include <ballast/core/runtime/op_observer.h>

namespace ballast::detail {
namespace {

void expect_integer(const char* op, const Tensor& x) {
  expect_tensor(op, "each operand", x);
  expect(is_integer(x), op, "expected integers or masks, got ", x.dtype(), "; convert it with to()");
}

int64_t whole_operand(const char* op, const Tensor& x, Number value) {
  expect_integer(op, x);
  expect(value.is_whole, op, "expected a whole number within int64 beside a tensor of ", x.dtype(), ", got ",
         value.real, "; convert the tensor with to()");
  return value.whole;
}

// An undefined operand stands for the constant.
Tensor integer_result(const char* op, IntegerFormula formula, const Tensor& a, const Tensor& b,
                      int64_t constant) {
  if (observed())
    return observe("integer", {a, b}, {{"formula", formula}, {"constant", constant}},
                   [&] { return integer_result(op, formula, a, b, constant); });
  const Tensor& first = a.defined() ? a : b;
  const Tensor& second = b.defined() ? b : a;
  const Shape shape = broadcast_shapes(op, first.shape(), second.shape());
  const auto operand = [&](const Tensor& x) { return x.defined() ? broadcast(x, shape) : Strided(); };
  Tensor y = empty(shape, (first.numel() >= second.numel() ? first : second).options());
  launch(y.device(), IntegerBinary{formula, y, operand(a), operand(b), constant});
  if (formula == IntegerFormula::FloorDivide || formula == IntegerFormula::Remainder)
    report_host_faults(y.device());
  return y;
}

// An infinite bound is none. The other must be a value of the type.
Tensor integer_bound(const char* op, IntegerFormula formula, const Tensor& x, double bound) {
  const bool lower = formula == IntegerFormula::Maximum;
  if (lower ? bound < -0x1p63 : bound >= 0x1p63) return x.clone();
  const int64_t whole = whole_operand(op, x, bound);
  if (lower ? whole > 0 : whole < 0) expect_fits(op, whole, x.dtype());
  return integer_op(op, formula, x, whole);
}

}  // namespace

Tensor integer_op(const char* op, IntegerFormula formula, const Tensor& a, const Tensor& b) {
  expect_integer(op, a);
  expect_tensor(op, "each operand", b);
  expect_matches(op, "the right operand", b, b.shape(), a.dtype(), a.device());
  return integer_result(op, formula, a, b, 0);
}

Tensor integer_op(const char* op, IntegerFormula formula, const Tensor& a, Number b) {
  return integer_result(op, formula, a, {}, whole_operand(op, a, b));
}

Tensor integer_op(const char* op, IntegerFormula formula, Number a, const Tensor& b) {
  return integer_result(op, formula, {}, b, whole_operand(op, b, a));
}

Tensor integer_unary(const char* op, const Tensor& x, const UnaryFunction& function) {
  using enum IntegerFormula;
  switch (function.kind) {
    case Formula::Floor:
    case Formula::Ceil:
    case Formula::Round:
      return x.clone();
    case Formula::Abs:
      return x.dtype() == DType::UInt8 ? x.clone()
                                       : integer_op(op, Maximum, x, integer_op(op, Subtract, 0, x));
    case Formula::Sign:
      return integer_bound(op, Minimum, integer_bound(op, Maximum, x, -1), 1);
    case Formula::Clamp:
      return integer_bound(op, Minimum, integer_bound(op, Maximum, x, function.a), function.b);
    case Formula::Power:
      expect(function.a >= 0, op, "expected an exponent of 0 or more for a tensor of ", x.dtype(), ", got ",
             function.a);
      return integer_op(op, Power, x, function.a);
    default:
      return {};
  }
}

Tensor constant_for(const char* op, const Tensor& x, Number value) {
  expect_tensor(op, "each operand", x);
  const TensorOptions options{x.dtype(), x.device()};
  if (!is_integer(x)) return full({}, value.real, options);
  expect_fits(op, whole_operand(op, x, value), x.dtype());
  return integer_op(op, IntegerFormula::Add, zeros({}, options), value);
}

}  // namespace ballast::detail
