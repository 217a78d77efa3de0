#pragma once

#include <ballast/core/backend/convolution.h>

namespace ballast::detail {

// Returns false, having done nothing, if cuDNN has no acceptable engine for the problem.
bool convolve_with_cudnn(ConvolutionPass pass, const Convolution& problem);

// cuDNN's fast engines multiply several narrow groups as one, with zeros between their filters. An infinity
// or NaN in one group then makes NaN in its neighbours. The other engines are several times slower, so the
// caller mends that.
bool may_have_stray_nans(ConvolutionPass pass, const Convolution& problem);

bool cudnn_supports(ConvolutionPass pass, const Convolution& problem);
std::string cudnn_plans();
void adopt_cudnn_plans(const std::string& plans);

}  // namespace ballast::detail
