#include <ballast/autograd/softmax.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/backend/backend.h>
#include <ballast/core/backend/indexing.h>
#include <ballast/core/detail/check.h>

namespace ballast {
using namespace detail;

namespace {

Tensor exponential_shares(const char* op, const Tensor& x, int axis, bool logarithm) {
  expect_floating(op, "input", x);
  axis = resolve_axis(op, axis, x.shape());
  const Tensor y = empty_like(x);
  backend<IndexingBackend>(x.device()).softmax(y, x, axis, logarithm);
  return record(op, {x}, y, {x}, [=](const Backward& c) {
    const Tensor dx = c.grad_buffer();
    backend<IndexingBackend>(dx.device()).softmax_backward(dx, c.grad(), c.saved(0), axis, logarithm);
    return Tensors{dx};
  });
}

}  // namespace

Tensor softmax(const Tensor& x, int axis) { return exponential_shares("softmax", x, axis, false); }
Tensor log_softmax(const Tensor& x, int axis) { return exponential_shares("log_softmax", x, axis, true); }

}  // namespace ballast
