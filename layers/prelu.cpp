#include <ballast/core/detail/check.h>
#include <ballast/layers/prelu.h>

#include <cmath>

namespace ballast {

using namespace detail;

PReLU::PReLU(const Shape& shape, const PReLUOptions& options)
    : at_zero(options.at_zero), init_(options.init) {
  expect_shape("PReLU", shape);
  expect(shape.numel() > 0, "PReLU", "expected one slope or more, got shape ", shape);
  expect(std::isfinite(init_), "PReLU", "expected a finite initial slope, got ", init_);
  weight = full(shape, init_).requires_grad_();
}

}  // namespace ballast
