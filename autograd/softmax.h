#pragma once

#include <ballast/core/tensor.h>

namespace ballast {

/// exp(x) over its sum along `axis`, and the logarithm of that.
Tensor softmax(const Tensor& x, int axis);
Tensor log_softmax(const Tensor& x, int axis);

}  // namespace ballast
