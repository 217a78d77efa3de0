#pragma once

#include <ballast/core/tensor.h>

namespace ballast::detail {

// wide[n, c * m + i] = x[n, c] for each i < m, in float32 or half precision.
void repeat_channels(const Tensor& wide, const Tensor& x);
// The gradient of that. `adds` adds it to what x holds.
void fold_channels(const Tensor& x, const Tensor& wide, bool adds);

}  // namespace ballast::detail
