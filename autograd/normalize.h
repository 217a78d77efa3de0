#pragma once

#include <ballast/core/tensor.h>

namespace ballast {

/// How a small norm is kept from zero: max(norm, eps), or for L2 only, sqrt(sum of squares + eps).
enum class Guard { Clamp, Add };

/// For normalize() and Normalize. The default axis is the last, where PyTorch's is 1.
struct NormalizeOptions {
  int p = 2;  ///< 1 or 2
  int axis = -1;
  double eps = 1e-12;  ///< with 0, a zero vector gives zeros, and a zero gradient
  Guard guard = Guard::Clamp;
};

/// Divides each vector along an axis by its norm, which no finite input overflows or underflows.
Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});

}  // namespace ballast
