#pragma once

#include <ballast/core/tensor.h>

// Comparisons give masks: uint8 tensors of 0 and 1, which have no gradient. Operands broadcast, and may be
// integers, which are compared exactly up to 2^53.
namespace ballast {

/// The mask of where the relation holds. Equality is eq(); there is no operator==.
Tensor operator>(const Tensor& a, const Tensor& b);
Tensor operator>=(const Tensor& a, const Tensor& b);
inline Tensor operator<(const Tensor& a, const Tensor& b) { return b > a; }
inline Tensor operator<=(const Tensor& a, const Tensor& b) { return b >= a; }
Tensor eq(const Tensor& a, const Tensor& b);
/// The same against a number, which is first rounded to the type of a floating-point `a`.
Tensor operator>(const Tensor& a, double b);
Tensor operator>=(const Tensor& a, double b);
Tensor operator<(const Tensor& a, double b);
Tensor operator<=(const Tensor& a, double b);
Tensor eq(const Tensor& a, double b);

/// `a` where the mask is not 0, otherwise `b`. All three broadcast. A NaN that is not chosen has no effect.
Tensor where(const Tensor& mask, const Tensor& a, const Tensor& b);
Tensor where(const Tensor& mask, const Tensor& a, double b);
Tensor where(const Tensor& mask, double a, const Tensor& b);

}  // namespace ballast
