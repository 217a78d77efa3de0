#pragma once

#include <ballast/core/backend/convolution.h>

namespace ballast::detail {

// Computes each NaN of a finished pass again, by the plain formula. While all values are finite, this reads
// only a sample of the result. The pass gives the output or the input's gradient, and does not add.
void mend_stray_nans(ConvolutionPass pass, const Convolution& problem);

}  // namespace ballast::detail
