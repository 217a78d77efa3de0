#include <ballast/autograd/activations.h>
#include <ballast/autograd/detail/elementwise.h>
#include <ballast/core/detail/check.h>

namespace ballast {

using namespace detail;

namespace {

template <class Formula>
Tensor with_slope(const char* op, const Tensor& x, double slope, AtZero at_zero) {
  expect(std::isfinite(slope), op, "expected a finite slope, got ", slope);
  return unary<Formula>(op, x, slope, at_zero == AtZero::Positive ? 1 : 0);
}

}  // namespace

Tensor relu(const Tensor& x) { return unary<formula::Relu>("relu", x); }
Tensor relu_(const Tensor& x) { return unary_in_place<formula::Relu>("relu_", x); }
Tensor silu(const Tensor& x) { return unary<formula::Silu>("silu", x); }
Tensor gelu(const Tensor& x) { return unary<formula::Gelu>("gelu", x); }
Tensor sigmoid(const Tensor& x) { return unary<formula::Sigmoid>("sigmoid", x); }
Tensor tanh(const Tensor& x) { return unary<formula::Tanh>("tanh", x); }

Tensor leaky_relu(const Tensor& x, double slope, AtZero at_zero) {
  return with_slope<formula::LeakyRelu>("leaky_relu", x, slope, at_zero);
}

Tensor elu(const Tensor& x, double alpha, AtZero at_zero) {
  return with_slope<formula::Elu>("elu", x, alpha, at_zero);
}

}  // namespace ballast
