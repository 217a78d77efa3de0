#pragma once

#include <ballast/core/backend/backend.h>

namespace ballast::detail {

// Memory as [batches, outer, channels, inner]. A pass treats each (batch, channel) pair as one channel, whose
// values lie along outer and inner. There is more than one batch only where inner is 1.
struct ChannelGeometry {
  int64_t outer = 1;
  int64_t channels = 1;
  int64_t inner = 1;
  int64_t batches = 1;

  // One channel per index of the axis, as in batch normalization.
  static ChannelGeometry across(AxisSplit split) { return {split.outer, split.length, split.inner}; }
  // One channel per vector that runs along the axis, in the memory order of the other axes.
  static ChannelGeometry along(AxisSplit split) {
    if (split.inner == 1) return {1, split.outer, split.length};
    return {split.length, split.inner, 1, split.outer};
  }
};

enum class AfterBias { Nothing, Relu, Gelu };

struct ReduceBackend {
  // sums[channel] = scale * (the sum of that channel of x). `sums` has the wide type.
  virtual void sum(const Tensor& sums, const Tensor& x, const ChannelGeometry& geometry,
                   double scale) const = 0;
  // Adds bias[channel], of the wide type, to x, and activates the sum.
  virtual void add_bias(const Tensor& x, const Tensor& bias, const ChannelGeometry& geometry,
                        AfterBias after) const = 0;
  // The first position of the largest value along the axis, as int64 [outer, inner]. NaN counts as largest.
  virtual void argmax(const Tensor& positions, const Tensor& x, const AxisSplit& split) const = 0;

  static const ReduceBackend& cpu();
  static const ReduceBackend& cuda();
};

}  // namespace ballast::detail
