#pragma once

#include <ballast/core/backend/convolution.h>

namespace ballast::detail {

// Whether there are several groups of several channels, and a kernel for the problem.
bool can_convolve_groups(ConvolutionPass pass, const Convolution& problem);
// Does not honour `adds`.
void convolve_groups(ConvolutionPass pass, const Convolution& problem);

}  // namespace ballast::detail
