#pragma once

#include <ballast/core/backend/reduce.h>

namespace ballast::detail {

// A channel of `geometry` is one vector.
struct Normalization {
  Tensor x;
  ChannelGeometry geometry;
  int p = 2;
  double eps = 0;
  bool add_eps = false;  // under the root, instead of a clamp
  Tensor divisors{};     // wide [vectors, 2]: written forward, read backward
};

struct NormalizeBackend {
  virtual void forward(const Tensor& y, const Normalization& problem) const = 0;
  // `dx` may be `dy`.
  virtual void backward(const Tensor& dx, const Tensor& dy, const Normalization& problem) const = 0;

  static const NormalizeBackend& cpu();
  static const NormalizeBackend& cuda();
};

}  // namespace ballast::detail
