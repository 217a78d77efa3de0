#include <ballast/autograd/detail/elementwise.h>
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

}  // namespace ballast::detail
