#pragma once

#include <ballast/core/backend/reduce.h>
#include <ballast/core/kernels/kernel.h>

namespace ballast::detail {

// The base of an op for Exec::channel_pass(), which streams up to kInputs tensors into up to kOutputs, and
// forms kSums sums per channel in a fixed order. A null input reads as 0, a null output is dropped, and an
// output may be an input. The executor deals each channel's values out to lanes, and the op defines:
//
//   Lane open(channel, offset)           the channel's constants and zeroed sums; the lane starts at `offset`
//   void step(lane, in, out, position)   one element, in the wide type; `position` counts within the channel
//   void close(lane, channel, n, sums)   the lane's sums after n > 0 steps, as doubles
//   void finish(channel, sums)           once per channel, also an empty one, with the sums over all its
//   lanes
//
// An op without sums needs only the first two.
template <class T, int In, int Out, int Sums>
struct ChannelOp {
  using Element = T;
  static constexpr int kInputs = In;
  static constexpr int kOutputs = Out;
  static constexpr int kSums = Sums;

  const T* inputs[In] = {};
  T* outputs[Out > 0 ? Out : 1] = {};
};

// The offset of a channel's first element.
BALLAST_INLINE int64_t channel_start(const ChannelGeometry& geometry, int64_t channel) {
  if (geometry.batches == 1) return channel * geometry.inner;
  return channel / geometry.channels * geometry.outer * geometry.channels + channel % geometry.channels;
}

}  // namespace ballast::detail
