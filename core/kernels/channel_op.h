#pragma once

#include <ballast/core/kernels/pieces.h>

namespace ballast::detail {

// Where a ReLU's output is above 0 or NaN. If Exec::packs_masks(), that is a byte for each pack, with a bit
// for each of its elements. Otherwise nothing is written, and the output itself is read.
template <class T>
struct Mask {
  uint8_t* bits = nullptr;
  const T* output = nullptr;
};

// The base of an op for Exec::channel_pass(), which streams up to kInputs tensors into up to kOutputs, and
// forms kSums sums per channel in a fixed order. A null input after the first reads as 0, a null output is
// dropped, and an output may be an input. The op defines:
//
//   Lane open(channel)                   the channel's constants: at most 8 numbers
//   void step(lane, in, out, sums)       one element, in the wide type
//   void finish(channel, lane, totals)   if it has sums: once per channel, also an empty one
//
// Exec::joint_pass(first, second) runs two, where the second's constants follow from the first's totals,
// in one kernel that keeps the inputs on chip. So the first writes no outputs, its inputs are
// the second's or their start, none is null, and the second has a way to its constants that skips memory:
//
//   Lane prepare(channel)                             those that do not depend on the first
//   void complete(lane, first, first_lane, totals)    the rest
//
// On a GPU, adjacent channels can pool two sums, as a group norm's do. The first op then has `int pooled`,
// the size of a pool, and both have share(lane). In place of its totals, complete() gets their average over
// the pool, weighted by the first's shares, and divided by the second's own.
//
// Exec::piece_pass<kInput>(geometry, op, source) takes that input in pieces; see pieces.h. Given a `target`
// too, it takes the last input and the output, which are one tensor, in those pieces.
template <class T, int In, int Out, int Sums>
struct ChannelOp {
  using Element = T;
  static constexpr int kInputs = In;
  static constexpr int kOutputs = Out;
  static constexpr int kSums = Sums;
  static constexpr bool kReadsMask = false;   // as in[kInputs], 0 or 1
  static constexpr bool kWritesMask = false;  // whether out[0] is above 0 or NaN
  // If set, a lane for which rare(lane) holds takes rare_step(lane, in, out, sums, offset) instead of step().
  static constexpr bool kHasRareLanes = false;
  // If set, the op is run only where Exec::specializes() holds, and other shapes get no kernel.
  static constexpr bool kSpecialized = false;
  static constexpr bool kFinishesPooled = false;  // finish() gets what complete() does

  static constexpr int kSplitInput = -1;  // for piece_pass() alone
  static constexpr bool kSplitOutput = false;

  const T* inputs[In] = {};
  T* outputs[greater(Out, 1)] = {};
  Mask<T> mask{};
};

template <bool kMayBeRare, class Op, class A>
BALLAST_INLINE void take_step(const Op& op, const typename Op::Lane& lane, const A* in, A* out, A* sums,
                              [[maybe_unused]] int64_t offset) {
  if constexpr (kMayBeRare) {
    if (op.rare(lane)) return op.rare_step(lane, in, out, sums, offset);
  }
  op.step(lane, in, out, sums);
}

template <class Exec, class First, class Second>
void channel_passes(const ChannelGeometry& geometry, const First& first, const Second& second) {
  if (Exec::joint_pass(geometry, first, second)) return;
  Exec::channel_pass(geometry, first);
  Exec::channel_pass(geometry, second);
}

}  // namespace ballast::detail
