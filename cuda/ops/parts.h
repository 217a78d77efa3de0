#pragma once

#include <ballast/core/tensor.h>

namespace ballast::detail {

// dw[c, r] = the sum over i of the float32 sums[i, r, c], in a fixed order. dw is any floating tensor with as
// many elements, and `adds` adds to what it holds.
void add_filter_sums(const Tensor& dw, const Tensor& sums, bool adds);

}  // namespace ballast::detail
