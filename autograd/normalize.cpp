#include <ballast/autograd/detail/options.h>
#include <ballast/autograd/detail/try_launch.h>
#include <ballast/autograd/normalize.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/ops/normalize.h>
#include <ballast/core/runtime/op_observer.h>

namespace ballast {

using namespace detail;

void detail::check_options(const char* op, const NormalizeOptions& options) {
  expect(options.p == 1 || options.p == 2, op, "expected p = 1 or 2, got ", options.p);
  expect_at_least(op, "eps", options.eps, 0);
  expect(options.guard == Guard::Clamp || options.p == 2, op, "expected p = 2 with the add guard, got ",
         options.p);
}

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  if (observed())
    return observe("normalize", {x},
                   {{"p", options.p}, {"axis", options.axis}, {"eps", options.eps}, {"guard", options.guard}},
                   [&] { return normalize(x, options); });
  expect_floating("normalize", "input", x);
  check_options("normalize", options);
  const AxisSplit split = split_at(x, resolve_axis("normalize", options.axis, x.shape()));
  const Tensor divisors = empty({split.outer * split.inner, 2}, {wide_type(x.dtype()), x.device()});
  const auto problem = [=](const Tensor& input, const Tensor& scratch) {
    return Normalization{input,       ChannelGeometry::along(split), options.p,
                         options.eps, options.guard == Guard::Add,   scratch};
  };
  const Tensor y = empty_like(x);
  const Normalization forward = problem(x, divisors);
  if (!try_launch(x.device(), NormalizeShortVectors{y, {}, forward}))
    launch(x.device(), NormalizeForward{y, forward});
  return record("normalize", {x}, y, {x, divisors}, [problem](const Backward& c) {
    const Tensor dx = c.grad_buffer();
    const Normalization backward = problem(c.saved(0), c.saved(1));
    if (!try_launch(dx.device(), NormalizeShortVectors{dx, c.grad(), backward}))
      launch(dx.device(), NormalizeBackward{dx, c.grad(), backward});
    return Tensors{dx};
  });
}

}  // namespace ballast
