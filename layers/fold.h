#pragma once

#include <ballast/layers/conv2d.h>
#include <ballast/layers/spatial_bn.h>

namespace ballast {

/// One convolution that equals `conv` followed by `norm` in inference.
Conv2d fold_batch_norm(const Conv2d& conv, const SpatialBN& norm);

}  // namespace ballast
