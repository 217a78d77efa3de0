#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/compare.h>
#include <ballast/autograd/detail/elementwise.h>
#include <ballast/autograd/detail/fusion/rules.h>
#include <ballast/autograd/detail/integers.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/ops/unary.h>
#include <ballast/core/runtime/deferred.h>

namespace ballast {

using namespace detail;

namespace {

// Whether a rule of fusion could apply. The rules take operands that have been checked.
bool may_fuse(const char* op, const Tensor& a, const Tensor& b) {
  if (!is_deferred(a) && !is_deferred(b)) return false;
  check_operands(op, a, b);
  return true;
}

Tensor add(const char* op, const Tensor& a, const Tensor& b, double sign) {
  if (is_integer(a)) return integer_op(op, sign > 0 ? IntegerFormula::Add : IntegerFormula::Subtract, a, b);
  Tensor y = sign > 0 && may_fuse(op, a, b) ? fuse_add(a, b) : Tensor();
  if (!y.defined()) y = binary(op, BinaryFormula::Add, a, b, sign);
  return record(op, {a, b}, y, {}, [sign, left = a.shape(), right = b.shape()](const Backward& c) {
    const Tensor db = c.needs(1) ? sum_to(c.grad(), right) : Tensor();
    return Tensors{c.needs(0) ? sum_to(c.grad(), left) : Tensor(), db.defined() && sign < 0 ? -db : db};
  });
}

// Both gradients of a product at once, where the operand `factor`, 0 or 1, is repeated over the other.
Tensors gate_gradients(const Backward& c, int factor) {
  Tensors both = scale_gradients(c.grad_buffer(), c.grad(), c.saved(1 - factor), c.saved(factor), false);
  if (factor == 0) std::swap(both[0], both[1]);
  return both;
}

void expect_no_integers(const Tensor& x) {
  if (is_integer(x))
    fail("divide", "expected a floating-point operand, got ", x.dtype(),
         "; convert it with to(), or use floor_divide()");
}

// f(x, number) in the wide type, so that the number is not rounded to half precision.
Tensor beside_number(const char* op, const Tensor& x, Number number,
                     Tensor (*f)(const Tensor&, const Tensor&)) {
  expect_floating(op, "input", x);
  const Tensor wide = x.to(wide_type(x.dtype()));
  return f(wide, constant_for(op, wide, number)).to(x.dtype());
}

// b a^(b - 1) and a^b log(a). The factors b and a^b are weights: where they are 0, so is the gradient.
Tensors power_gradients(const Backward& c) {
  const DType dtype = c.grad().dtype();
  const Tensor dy = c.grad().to(wide_type(dtype));
  const Tensor base = c.saved(0).to(dy.dtype());
  const Tensor exponent = c.saved(1).to(dy.dtype());
  Tensors gradients(2);
  if (c.needs(0))
    gradients[0] = sum_to(dy * weighted("pow", exponent, pow(base, exponent - 1)), base.shape()).to(dtype);
  if (c.needs(1)) {
    const Tensor logarithm = where(eq(base, 0) & (exponent >= 0), 0, log(base));
    gradients[1] = sum_to(dy * weighted("pow", pow(base, exponent), logarithm), exponent.shape()).to(dtype);
  }
  return gradients;
}

}  // namespace

Tensor operator+(const Tensor& a, const Tensor& b) { return add("add", a, b, 1); }

Tensor operator-(const Tensor& a, const Tensor& b) { return add("subtract", a, b, -1); }

Tensor operator*(const Tensor& a, const Tensor& b) {
  if (is_integer(a)) return integer_op("multiply", IntegerFormula::Multiply, a, b);
  if (Tensor gated = may_fuse("multiply", a, b) ? fuse_gate(a, b) : Tensor(); gated.defined()) return gated;
  const Tensor y = binary("multiply", BinaryFormula::Multiply, a, b);
  return record("multiply", {a, b}, y, {needs_grad(b) ? a : Tensor(), needs_grad(a) ? b : Tensor()},
                [left = a.shape(), right = b.shape()](const Backward& c) {
                  const bool both = c.needs(0) && c.needs(1);
                  if (both && scales_in_one_pass(c.grad(), left, right)) return gate_gradients(c, 1);
                  if (both && scales_in_one_pass(c.grad(), right, left)) return gate_gradients(c, 0);
                  return Tensors{c.needs(0) ? sum_to(c.grad() * c.saved(1), left) : Tensor(),
                                 c.needs(1) ? sum_to(c.grad() * c.saved(0), right) : Tensor()};
                });
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  expect_no_integers(a);
  const Tensor y = binary("divide", BinaryFormula::Divide, a, b);
  return record(
      "divide", {a, b}, y, {b, needs_grad(b) ? y : Tensor()}, [left = a.shape()](const Backward& c) {
        if (c.needs(1) && scales_in_one_pass(c.grad(), left, c.saved(0).shape()))
          return scale_gradients(c.needs(0) ? c.grad_buffer() : Tensor(), c.grad(), c.saved(1), c.saved(0),
                                 true);
        const Tensor ratio = c.grad() / c.saved(0);
        return Tensors{c.needs(0) ? sum_to(ratio, left) : Tensor(),
                       c.needs(1) ? sum_to(binary("divide", BinaryFormula::Multiply, ratio, c.saved(1), -1),
                                           c.saved(0).shape())
                                  : Tensor()};
      });
}

Tensor detail::with_number(char sign, const Tensor& x, Number number, bool reversed) {
  using enum IntegerFormula;
  const char* op = sign == '+' ? "add" : sign == '-' ? "subtract" : "multiply";
  if (is_integer(x)) {
    const IntegerFormula formula = sign == '+' ? Add : sign == '-' ? Subtract : Multiply;
    return reversed ? integer_op(op, formula, number, x) : integer_op(op, formula, x, number);
  }
  if (sign == '*') return unary(op, x, {Formula::Affine, number.real, 0});
  if (sign == '-' && reversed) return unary(op, x, {Formula::Affine, -1, number.real});
  return unary("add", x, {Formula::Affine, 1, sign == '-' ? -number.real : number.real});
}

Tensor operator+(const Tensor& a, double b) { return with_number('+', a, b); }
Tensor operator*(const Tensor& a, double b) { return with_number('*', a, b); }
Tensor operator-(double a, const Tensor& b) { return with_number('-', b, a, true); }

Tensor operator/(const Tensor& a, double b) {
  expect_no_integers(a);
  return unary("divide", a, {Formula::DividedBy, b});
}

Tensor operator/(double a, const Tensor& b) {
  expect_no_integers(b);
  return unary("divide", b, {Formula::Dividing, a});
}

Tensor floor_divide(const Tensor& a, const Tensor& b) {
  constexpr const char* kOp = "floor_divide";
  if (is_integer(a)) return integer_op(kOp, IntegerFormula::FloorDivide, a, b);
  return record(kOp, {a, b}, binary(kOp, BinaryFormula::FloorDivide, a, b), {},
                [left = a.shape(), right = b.shape()](const Backward& c) {
                  return Tensors{zeros(left, c.grad().options()), zeros(right, c.grad().options())};
                });
}

Tensor floor_divide(const Tensor& a, Number b) {
  if (is_integer(a)) return integer_op("floor_divide", IntegerFormula::FloorDivide, a, b);
  return beside_number("floor_divide", a, b, floor_divide);
}

Tensor operator%(const Tensor& a, const Tensor& b) {
  constexpr const char* kOp = "remainder";
  if (is_integer(a)) return integer_op(kOp, IntegerFormula::Remainder, a, b);
  const Tensor y = binary(kOp, BinaryFormula::Remainder, a, b);
  return record(kOp, {a, b}, y, needs_grad(b) ? Tensors{a, b} : Tensors(),
                [left = a.shape()](const Backward& c) {
                  const Tensor& dy = c.grad();
                  Tensors gradients{c.needs(0) ? sum_to(dy, left) : Tensor(), {}};
                  if (!c.needs(1)) return gradients;
                  const DType wide = wide_type(dy.dtype());
                  const Tensor quotient = floor_divide(c.saved(0).to(wide), c.saved(1).to(wide));
                  gradients[1] = (-sum_to(dy.to(wide) * quotient, c.saved(1).shape())).to(dy.dtype());
                  return gradients;
                });
}

Tensor operator%(const Tensor& a, Number b) {
  if (is_integer(a)) return integer_op("remainder", IntegerFormula::Remainder, a, b);
  return beside_number("remainder", a, b, operator%);
}

Tensor pow(const Tensor& base, const Tensor& exponent) {
  if (is_integer(base)) return integer_op("pow", IntegerFormula::Power, base, exponent);
  return record("pow", {base, exponent}, binary("pow", BinaryFormula::TensorPower, base, exponent),
                {base, exponent}, power_gradients);
}

Tensor pow(Number base, const Tensor& exponent) {
  if (is_integer(exponent)) return integer_op("pow", IntegerFormula::Power, base, exponent);
  return beside_number("pow", exponent, base,
                       [](const Tensor& x, const Tensor& number) { return pow(number, x); });
}

Tensor clamp(const Tensor& x, double low, double high) {
  expect(low <= high, "clamp", "expected bounds in order, got ", low, " and ", high);
  return unary("clamp", x, {Formula::Clamp, low, high});
}

}  // namespace ballast
