#pragma once

#include <ballast/core/tensor.h>

#include <string_view>

namespace ballast::detail {

// Copies between tensors of one shape, across types, layouts and devices. It is not recorded.
void transfer(std::string_view op, const Tensor& target, const Tensor& source);

// Tensors of one shape, along a new first axis, channels-first. It is not recorded.
Tensor stacked(const Tensors& parts);

// Checks that `op` may change the values of `x` outside the tape.
void expect_mutable(std::string_view op, const Tensor& x);

}  // namespace ballast::detail
