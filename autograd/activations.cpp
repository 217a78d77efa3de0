#include <ballast/autograd/activations.h>
#include <ballast/autograd/detail/elementwise.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/backend/indexing.h>
#include <ballast/core/backend/prelu.h>
#include <ballast/core/backend/random.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/repetition.h>

namespace ballast {

using namespace detail;

namespace {

template <class Formula>
Tensor with_slope(const char* op, const Tensor& x, double slope, AtZero at_zero) {
  expect(std::isfinite(slope), op, "expected a finite slope, got ", slope);
  return unary<Formula>(op, x, slope, at_zero == AtZero::Positive ? 1 : 0);
}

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

// Which elements share a slope, and the slopes in the order in which memory meets them.
std::pair<ChannelGeometry, Tensor> arrange_slopes(const Tensor& x, const Tensor& slope) {
  const Shape& shape = x.shape();
  const Shape sample = shape.empty() ? shape : Shape({shape.begin() + 1, shape.end()});
  if (slope.rank() <= 1 && slope.numel() == 1) return {{.inner = x.numel()}, slope};
  if (x.rank() >= 2 && slope.shape() == Shape{shape[1]})
    return {ChannelGeometry::across(split_at(x, 1)), slope};
  if (slope.shape() == shape) return {{.channels = x.numel()}, slope.to(x.layout())};
  expect(slope.shape() == sample, "prelu", "expected a slope of shape [1], [C], ", sample, " or ", shape,
         " for an input of shape ", shape, ", got ", slope.shape());
  Shape one_sample = shape;
  one_sample[0] = 1;
  return {{shape[0], slope.numel()}, slope.reshape(one_sample).to(x.layout())};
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

Tensor prelu(const Tensor& x, const Tensor& slope, AtZero at_zero) {
  expect_floating("prelu", "input", x);
  expect_parameter("prelu", "the slope", slope, x);
  const auto [geometry, slopes] = arrange_slopes(x, slope.to(wide_type(x.dtype())));
  const Tensor y = empty_like(x);
  backend<PreluBackend>(x.device()).forward(y, x, slopes, geometry);
  return record("prelu", {x, slopes}, y, {x, slopes}, [geometry = geometry, at_zero](const Backward& c) {
    const Tensor dx = c.needs(0) ? c.grad_buffer() : Tensor();
    const Tensor dslopes = c.needs(1) ? empty_like(c.saved(1)) : Tensor();
    backend<PreluBackend>(c.grad().device())
        .backward(dx, dslopes, c.grad(), c.saved(0), c.saved(1), geometry, at_zero == AtZero::Positive);
    return Tensors{dx, dslopes};
  });
}

Tensor softmax(const Tensor& x, int axis) { return exponential_shares("softmax", x, axis, false); }
Tensor log_softmax(const Tensor& x, int axis) { return exponential_shares("log_softmax", x, axis, true); }

Tensor dropout(const Tensor& x, double p, bool training) {
  expect_floating("dropout", "input", x);
  expect_fraction("dropout", "p", p);
  if (!training || p == 0) return x;
  const Tensor y = empty_like(x);
  const Tensor key = next_random_key(x.device());
  backend<RandomBackend>(x.device()).drop(y, x, key, p);
  return record("dropout", {x}, y, {key}, [p](const Backward& c) {
    const Tensor dx = c.grad_buffer();
    backend<RandomBackend>(dx.device()).drop(dx, c.grad(), c.saved(0), p);
    return Tensors{dx};
  });
}

}  // namespace ballast
