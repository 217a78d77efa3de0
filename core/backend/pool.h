#pragma once

#include <ballast/core/backend/backend.h>

namespace ballast::detail {

struct PoolWindow {
  Size2 size;
  Size2 stride;
  Size2 padding;

  // The type that holds a position within the window.
  DType position_type() const { return size.height * size.width <= 256 ? DType::UInt8 : DType::Int32; }
};

// All tensors have one layout. `positions` has the shape of y, and says where in its window each maximum was.
struct PoolBackend {
  virtual void max(const Tensor& y, const Tensor& positions, const Tensor& x,
                   const PoolWindow& window) const = 0;
  virtual void average(const Tensor& y, const Tensor& x, const PoolWindow& window) const = 0;
  // The gradient of max() if `positions` is defined, otherwise of average().
  virtual void backward(const Tensor& dx, const Tensor& dy, const Tensor& positions,
                        const PoolWindow& window) const = 0;

  static const PoolBackend& cpu();
  static const PoolBackend& cuda();
};

}  // namespace ballast::detail
