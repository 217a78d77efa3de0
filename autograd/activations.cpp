#include <ballast/autograd/activations.h>
#include <ballast/autograd/detail/elementwise.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/ops/unary.h>

namespace ballast {

using namespace detail;

namespace {

Tensor with_slope(const char* op, Formula formula, const Tensor& x, double slope, AtZero at_zero) {
  expect(std::isfinite(slope), op, "expected a finite slope, got ", slope);
  return unary(op, x, {formula, slope, at_zero == AtZero::Positive ? 1.0 : 0.0});
}

}  // namespace

Tensor relu(const Tensor& x) { return unary("relu", x, {Formula::Relu}); }
Tensor relu_(const Tensor& x) { return unary("relu_", x, {Formula::Relu}, true); }
Tensor silu(const Tensor& x) { return unary("silu", x, {Formula::Silu}); }
Tensor gelu(const Tensor& x) { return unary("gelu", x, {Formula::Gelu}); }
Tensor gelu_tanh(const Tensor& x) { return unary("gelu_tanh", x, {Formula::GeluTanh}); }
Tensor relu6(const Tensor& x) { return unary("relu6", x, {Formula::Relu6}); }
Tensor hardsigmoid(const Tensor& x) { return unary("hardsigmoid", x, {Formula::HardSigmoid}); }
Tensor hardswish(const Tensor& x) { return unary("hardswish", x, {Formula::HardSwish}); }
Tensor mish(const Tensor& x) { return unary("mish", x, {Formula::Mish}); }

Tensor softplus(const Tensor& x, double beta, double threshold) {
  expect(std::isfinite(beta) && beta != 0 && !std::isnan(threshold), "softplus",
         "expected a finite beta other than 0 and a threshold, got ", beta, " and ", threshold);
  return unary("softplus", x, {Formula::Softplus, beta, threshold});
}

Tensor leaky_relu(const Tensor& x, double slope, AtZero at_zero) {
  return with_slope("leaky_relu", Formula::LeakyRelu, x, slope, at_zero);
}

Tensor elu(const Tensor& x, double alpha, AtZero at_zero) {
  return with_slope("elu", Formula::Elu, x, alpha, at_zero);
}

}  // namespace ballast
