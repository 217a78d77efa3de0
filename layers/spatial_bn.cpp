#include <ballast/layers/detail/shape_log.h>
#include <ballast/layers/spatial_bn.h>

namespace ballast {

using namespace detail;

Tensor SpatialBN::forward(const Tensor& x, const Fusion& fusion) {
  check_input({x});
  return ShapeLog::note(*this, batch_norm(x, *this, updating(), options(), fusion));
}

Tensors SpatialBN::forward(const Tensors& parts, const Fusion& fusion, const Tensors& sides) {
  check_input(parts);
  return batch_norm(parts, *this, updating(), options(), fusion, sides);
}

}  // namespace ballast
