#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/detail/elementwise.h>
#include <ballast/autograd/reduce.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/backend/elementwise.h>
#include <ballast/core/detail/check.h>

namespace ballast {

using namespace detail;

namespace {

Tensor add(const char* op, const Tensor& a, const Tensor& b, double sign) {
  const Tensor y = binary<formula::Add>(op, a, b, sign);
  return record(op, {a, b}, y, {}, [sign, left = a.shape(), right = b.shape()](const Backward& c) {
    const Tensor db = c.needs(1) ? sum_to(c.grad(), right) : Tensor();
    return Tensors{c.needs(0) ? sum_to(c.grad(), left) : Tensor(), db.defined() && sign < 0 ? -db : db};
  });
}

}  // namespace

Tensor operator+(const Tensor& a, const Tensor& b) { return add("add", a, b, 1); }

Tensor operator-(const Tensor& a, const Tensor& b) { return add("subtract", a, b, -1); }

Tensor operator*(const Tensor& a, const Tensor& b) {
  const Tensor y = binary<formula::Multiply>("multiply", a, b);
  return record("multiply", {a, b}, y, {needs_grad(b) ? a : Tensor(), needs_grad(a) ? b : Tensor()},
                [left = a.shape(), right = b.shape()](const Backward& c) {
                  return Tensors{c.needs(0) ? sum_to(c.grad() * c.saved(1), left) : Tensor(),
                                 c.needs(1) ? sum_to(c.grad() * c.saved(0), right) : Tensor()};
                });
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  const Tensor y = binary<formula::Divide>("divide", a, b);
  return record(
      "divide", {a, b}, y, {b, needs_grad(b) ? y : Tensor()}, [left = a.shape()](const Backward& c) {
        const Tensor ratio = c.grad() / c.saved(0);
        return Tensors{c.needs(0) ? sum_to(ratio, left) : Tensor(),
                       c.needs(1) ? sum_to(binary<formula::Multiply>("divide", ratio, c.saved(1), -1),
                                           c.saved(0).shape())
                                  : Tensor()};
      });
}

Tensor operator+(const Tensor& a, double b) { return unary<formula::Affine>("add", a, 1, b); }
Tensor operator*(const Tensor& a, double b) { return unary<formula::Affine>("multiply", a, b, 0); }
Tensor operator/(const Tensor& a, double b) { return unary<formula::DividedBy>("divide", a, b); }
Tensor operator-(double a, const Tensor& b) { return unary<formula::Affine>("subtract", b, -1, a); }
Tensor operator/(double a, const Tensor& b) { return unary<formula::Dividing>("divide", b, a); }

Tensor exp(const Tensor& x) { return unary<formula::Exp>("exp", x); }
Tensor log(const Tensor& x) { return unary<formula::Log>("log", x); }
Tensor sqrt(const Tensor& x) { return unary<formula::Sqrt>("sqrt", x); }
Tensor abs(const Tensor& x) { return unary<formula::Abs>("abs", x); }

Tensor clamp(const Tensor& x, double low, double high) {
  expect(low <= high, "clamp", "expected bounds in order, got ", low, " and ", high);
  return unary<formula::Clamp>("clamp", x, low, high);
}

Tensor pow(const Tensor& x, double exponent) { return unary<formula::Power>("pow", x, exponent); }

}  // namespace ballast
