#pragma once

#include <ballast/core/tensor.h>

namespace ballast {

/// Which side's derivative a rectifier takes at exactly 0. PyTorch takes the negative side's.
enum class AtZero { Negative, Positive };

/// max(x, 0). Like every activation, it leaves NaN as NaN.
Tensor relu(const Tensor& x);
/// The same in the memory of `x`. Use the result: the old handle throws from then on.
[[nodiscard]] Tensor relu_(const Tensor& x);
/// x above 0, otherwise slope * x.
Tensor leaky_relu(const Tensor& x, double slope = 0.01, AtZero at_zero = AtZero::Negative);
/// x above 0, otherwise alpha * (exp(x) - 1).
Tensor elu(const Tensor& x, double alpha = 1, AtZero at_zero = AtZero::Negative);
/// x * sigmoid(x).
Tensor silu(const Tensor& x);
/// The exact form, with the error function.
Tensor gelu(const Tensor& x);
/// 1 / (1 + exp(-x)), and the hyperbolic tangent.
Tensor sigmoid(const Tensor& x);
Tensor tanh(const Tensor& x);

/// leaky_relu() with learned slopes of any sign. The shape of `slope` gives the mode: [1] for one slope, [C]
/// for one per channel (axis 1), or the shape of `x`, with or without its batch axis, for one per element.
Tensor prelu(const Tensor& x, const Tensor& slope, AtZero at_zero = AtZero::Negative);

/// exp(x) over its sum along `axis`, and the logarithm of that.
Tensor softmax(const Tensor& x, int axis);
Tensor log_softmax(const Tensor& x, int axis);

/// In training, zeroes each value with probability `p`, and divides the rest by 1 - p. It keeps no mask:
/// backward draws the same numbers again.
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

}  // namespace ballast
