#include <ballast/autograd/detail/elementwise.h>
#include <ballast/autograd/reduce.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/backend/elementwise.h>
#include <ballast/core/detail/check.h>

namespace ballast::detail {

Tensor apply_unary(const char* op, int formula, formula::Keeps keeps, const Tensor& x, double a, double b,
                   bool in_place) {
  expect_floating(op, "input", x);
  if (in_place) expect_unsaved(op, x);
  Tensor y = in_place ? x : empty_like(x);
  backend<ElementwiseBackend>(x.device()).unary(formula, y, x, a, b);
  if (in_place) y = overwritten(op, x);
  const Tensor kept = keeps == formula::Keeps::Input ? x : keeps == formula::Keeps::Output ? y : Tensor();
  return record(op, {x}, y, {kept}, [=](const Backward& context) {
    const Tensor dx = context.grad_buffer();
    backend<ElementwiseBackend>(dx.device())
        .unary_backward(formula, dx, context.grad(), context.saved(0), a, b);
    return Tensors{dx};
  });
}

Tensor apply_binary(const char* op, int formula, const Tensor& a, const Tensor& b, double constant) {
  expect_floating(op, "left operand", a);
  expect_floating(op, "right operand", b);
  expect_matches(op, "the right operand", b, b.shape(), a.dtype(), a.device());
  const Shape shape = broadcast_shapes(op, a.shape(), b.shape());
  Tensor y = empty(shape, (a.numel() >= b.numel() ? a : b).options());
  backend<ElementwiseBackend>(a.device())
      .binary(formula, y, broadcast(a, shape), broadcast(b, shape), constant);
  return y;
}

Tensor sum_to(const Tensor& gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  const int extra = gradient.rank() - shape.rank();
  std::vector<int> axes;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (axis < extra || shape[axis - extra] != gradient.size(axis)) axes.push_back(axis);
  }
  return sum(gradient, axes, true).reshape(shape);
}

}  // namespace ballast::detail
