#pragma once

#include <ballast/core/backend/convolution.h>

namespace ballast::detail {

// Returns false, having done nothing, where oneDNN has no fast kernel.
bool convolve_with_onednn(ConvolutionPass pass, const Convolution& problem);

}  // namespace ballast::detail
