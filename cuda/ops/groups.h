#pragma once

#include <ballast/core/backend/convolution.h>

namespace ballast::detail {

// Whether there are several groups of several channels, for which our kernels are faster than cuDNN's.
bool has_narrow_groups(ConvolutionPass pass, const Convolution& problem);
// Does not honour `adds`.
void convolve_groups(ConvolutionPass pass, const Convolution& problem);

}  // namespace ballast::detail
