#pragma once

#include <ballast/autograd/convolution.h>
#include <ballast/core/backend/reduce.h>

namespace ballast::detail {

// Checks an optional bias of `size` values for the input `x`.
void check_bias(const char* op, const Tensor& bias, int64_t size, const Tensor& x);

// Adds an optional bias along axis 1 of `y`, in place: `y` is a fresh result that nobody has saved.
Tensor add_bias(const char* op, const Tensor& y, const Tensor& bias);

// conv2d(), and then ReLU or GELU. Where no gradient is wanted, that shares a pass with the bias.
Tensor conv2d_activated(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const Conv2dOptions& options, AfterBias activation);

}  // namespace ballast::detail
