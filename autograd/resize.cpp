#include <ballast/autograd/detail/options.h>
#include <ballast/autograd/resize.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/backend/backend.h>
#include <ballast/core/backend/resize.h>
#include <ballast/core/detail/check.h>

namespace ballast {

using namespace detail;

Tensor interpolate(const Tensor& x, Size2 size, const InterpolateOptions& options) {
  check_images("interpolate", x);
  expect_extent("interpolate", "size", size, 1);
  const Tensor y = empty({x.size(0), x.size(1), size.height, size.width}, x.options());
  backend<ResizeBackend>(x.device()).forward(y, x, options.align_corners);
  return record("interpolate", {x}, y, {}, [options, shape = x.shape()](const Backward& c) {
    const Tensor dx = empty(shape, c.grad().options());
    backend<ResizeBackend>(dx.device()).backward(dx, c.grad(), options.align_corners);
    return Tensors{dx};
  });
}

}  // namespace ballast
