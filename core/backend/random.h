#pragma once

#include <ballast/core/backend/backend.h>

namespace ballast::detail {

// With parameters (low, high), (mean, stddev) and (low, high).
enum class Distribution { Uniform, Normal, Integer };

// A state or key is int64 [2]: the seed and the number of the call.
struct RandomBackend {
  virtual void restart(const Tensor& state, uint64_t seed) const = 0;
  virtual void advance(const Tensor& state, const Tensor& key) const = 0;
  virtual void fill(const Tensor& x, const Tensor& key, Distribution distribution, double a,
                    double b) const = 0;
  // Dropout. `y` may be `x`.
  virtual void drop(const Tensor& y, const Tensor& x, const Tensor& key, double p) const = 0;

  static const RandomBackend& cpu();
  static const RandomBackend& cuda();
};

}  // namespace ballast::detail
