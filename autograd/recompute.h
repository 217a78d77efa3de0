#pragma once

#include <ballast/core/tensor.h>

#include <functional>

namespace ballast {

/// function(x), keeping only `x` for backward, which runs the function again. The second run draws the same
/// random numbers and updates no running moments. Leaves that the function reads, such as parameters, get
/// their gradients.
///
/// The function is kept until backward, and must then compute the same. `constants` are other tensors that it
/// reads: writing to one before backward is an error.
Tensor recompute(const std::function<Tensor(const Tensor&)>& function, const Tensor& x,
                 const Tensors& constants = {});

}  // namespace ballast
