#pragma once

#include <ballast/core/backend/reduce.h>

namespace ballast::detail {

// A channel of `geometry` is all the elements that share a slope. Slopes have the wide type.
struct PreluBackend {
  virtual void forward(const Tensor& y, const Tensor& x, const Tensor& slopes,
                       const ChannelGeometry& geometry) const = 0;
  // Either gradient may be left out, and `dx` may be `dy`.
  virtual void backward(const Tensor& dx, const Tensor& dslopes, const Tensor& dy, const Tensor& x,
                        const Tensor& slopes, const ChannelGeometry& geometry,
                        bool zero_is_positive) const = 0;

  static const PreluBackend& cpu();
  static const PreluBackend& cuda();
};

}  // namespace ballast::detail
