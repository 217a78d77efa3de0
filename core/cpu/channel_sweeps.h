#pragma once

#include <ballast/core/cpu/channel_pass.h>
#include <ballast/core/cpu/simd.h>
#include <ballast/core/kernels/channel_op.h>

#define BALLAST_EACH _Pragma("GCC unroll 8")

namespace ballast::detail {

// The loops of a channel pass that are compiled for each op.
template <class Op>
class ChannelSweeps final : public ChannelPass<Wide<typename Op::Element>> {
 public:
  ChannelSweeps(const ChannelCut& cut, const Op& op, const SplitStreams& split = {})
      : Pass(cut, form_of(op), split), op_(op) {}

 private:
  using T = typename Op::Element;
  using A = Wide<T>;
  using Lane = typename Op::Lane;
  using Pass = ChannelPass<A>;
  using Pass::kSideBySide;
  using typename Pass::Form;
  using typename Pass::Slots;
  using typename Pass::Streams;
  using typename Pass::Totals;
  using typename Pass::Word;
  static constexpr int kWords = ceil_div(sizeof(Lane), sizeof(Word));
  static constexpr int kWordBytes = lesser(sizeof(Lane), sizeof(Word));
  static constexpr int kSums = Op::kSums;
  static constexpr int kReads = Op::kInputs + (Op::kReadsMask ? 1 : 0);
  static_assert(kWords * kWordBytes == sizeof(Lane) && kWords <= Pass::kMostWords);
  static_assert(kReads <= Pass::kMostReads && Op::kOutputs <= Pass::kMostWrites && kSums <= Pass::kMostSums);

  static Form form_of(const Op& op) {
    Form form{sizeof(T), Op::kInputs, kSums, kWords};
    for (int k = 0; k < Op::kInputs; ++k) form.tensors.in[k] = op.inputs[k];
    if constexpr (Op::kReadsMask) form.tensors.in[Op::kInputs] = op.mask.output;
    for (int k = 0; k < Op::kOutputs; ++k) form.tensors.out[k] = op.outputs[k];
    return form;
  }

  BALLAST_INLINE static Lane lane_in(const Slots& slots, int64_t slot) {
    Lane lane;
    BALLAST_EACH
    for (int k = 0; k < kWords; ++k)
      memcpy(reinterpret_cast<char*>(&lane) + k * kWordBytes, &slots.words[k][slot], kWordBytes);
    return lane;
  }

  bool open(int64_t channel, int64_t width, int64_t step, Slots& slots) const override {
    bool rare = false;
    for (int64_t c = 0; c < width; ++c) rare |= open_one(channel + c, slots, c * step);
    return rare;
  }

  // Out of line, or the compiler would copy the loop above for each tensor that may be null.
  BALLAST_NOINLINE bool open_one(int64_t channel, Slots& slots, int64_t slot) const {
    const Lane lane = op_.open(channel);
    BALLAST_EACH
    for (int k = 0; k < kWords; ++k)
      memcpy(&slots.words[k][slot], reinterpret_cast<const char*>(&lane) + k * kWordBytes, kWordBytes);
    if constexpr (Op::kHasRareLanes) return op_.rare(lane);
    return false;
  }

  template <bool kRare, int M, int N>
  BALLAST_INLINE static void visit(const Op& op, const Streams& at, int i, const Lane& lane, A (&sums)[M][N],
                                   int slot) {
    A in[kReads];
    A out[greater(Op::kOutputs, 1)];
    A own[greater(kSums, 1)];
    BALLAST_EACH
    for (int k = 0; k < kReads; ++k) in[k] = widen(static_cast<const T*>(at.in[k])[i]);
    if constexpr (Op::kReadsMask) in[Op::kInputs] = in[Op::kInputs] <= 0 ? 0 : 1;
    BALLAST_EACH
    for (int k = 0; k < kSums; ++k) own[k] = sums[k][slot];
    take_step<kRare>(op, lane, in, out, own, at.offset + i);
    BALLAST_EACH
    for (int k = 0; k < kSums; ++k) sums[k][slot] = own[k];
    BALLAST_EACH
    for (int k = 0; k < Op::kOutputs; ++k) static_cast<T*>(at.out[k])[i] = convert<T>(out[k]);
  }

  template <bool kRare>
  BALLAST_INLINE static void visit_slot(const Op& op, const Streams& at, Slots& slots, int slot) {
    visit<kRare>(op, at, slot, lane_in(slots, slot), slots.sums, slot);
  }

  // The two loops take copies, which their stores cannot alias.
  template <bool kRare>
  static void loop_across(const Op op, const Streams at, int count, Slots& slots) {
    BALLAST_SIMD
    for (int slot = 0; slot < count; ++slot) visit_slot<kRare>(op, at, slots, slot);
  }

  template <bool kRare>
  static void loop_along(const Op op, const Streams at, int count, const Lane lane, Totals& totals) {
    A sums[greater(kSums, 1)][kSideBySide] = {};
    if constexpr (kSums == 0) {
      BALLAST_SIMD
      for (int i = 0; i < count; ++i) visit<kRare>(op, at, i, lane, sums, 0);
    } else {
      int i = 0;
      for (; i + kSideBySide <= count; i += kSideBySide) {
        BALLAST_SIMD
        for (int slot = 0; slot < kSideBySide; ++slot) visit<kRare>(op, at, i + slot, lane, sums, slot);
      }
#pragma GCC unroll 1
      for (; i < count; ++i) visit<kRare>(op, at, i, lane, sums, i % kSideBySide);
      for (int k = 0; k < kSums; ++k) {
        const auto pair = [&](int slot) { return sums[k][slot] + sums[k][slot + 8]; };
        const auto four = [&](int slot) { return pair(slot) + pair(slot + 4); };
        totals[k] += (four(0) + four(2)) + (four(1) + four(3));
      }
    }
  }

  void sweep_along(const Streams& at, int count, const Slots& slots, Totals& totals) const override {
    if constexpr (Op::kHasRareLanes) {
      if (slots.any_rare) return loop_along<true>(op_, at, count, lane_in(slots, 0), totals);
    }
    vectorized<T>([&] { loop_along<false>(op_, at, count, lane_in(slots, 0), totals); });
  }

  void sweep_across(const Streams& at, int count, Slots& slots) const override {
    if constexpr (Op::kHasRareLanes) {
      if (slots.any_rare) return loop_across<true>(op_, at, count, slots);
    }
    vectorized<T>([&] { loop_across<false>(op_, at, count, slots); });
  }

  void finish(int64_t channel, const Slots& slots, int64_t slot, const Totals& totals) const override {
    if constexpr (kSums > 0) op_.finish(channel, lane_in(slots, slot), totals.data());
  }

  const Op& op_;
};

}  // namespace ballast::detail

#undef BALLAST_EACH
