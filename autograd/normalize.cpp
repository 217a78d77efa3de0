#include <ballast/autograd/detail/options.h>
#include <ballast/autograd/normalize.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/backend/normalize.h>
#include <ballast/core/detail/check.h>

namespace ballast {

using namespace detail;

void detail::check_options(const char* op, const NormalizeOptions& options) {
  expect(options.p == 1 || options.p == 2, op, "expected p = 1 or 2, got ", options.p);
  expect_at_least(op, "eps", options.eps, 0);
  expect(options.guard == Guard::Clamp || options.p == 2, op, "expected p = 2 with the add guard, got ",
         options.p);
}

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  expect_floating("normalize", "input", x);
  check_options("normalize", options);
  const AxisSplit split = split_at(x, resolve_axis("normalize", options.axis, x.shape()));
  const Tensor divisors = empty({split.outer * split.inner, 2}, {wide_type(x.dtype()), x.device()});
  const auto problem = [=](const Tensor& input, const Tensor& scratch) {
    return Normalization{input,       ChannelGeometry::along(split), options.p,
                         options.eps, options.guard == Guard::Add,   scratch};
  };
  const Tensor y = empty_like(x);
  backend<NormalizeBackend>(x.device()).forward(y, problem(x, divisors));
  return record("normalize", {x}, y, {x, divisors}, [problem](const Backward& c) {
    const Tensor dx = c.grad_buffer();
    backend<NormalizeBackend>(dx.device()).backward(dx, c.grad(), problem(c.saved(0), c.saved(1)));
    return Tensors{dx};
  });
}

}  // namespace ballast
