#pragma once

#include <ballast/core/backend/batch_norm.h>
#include <ballast/core/kernels/channel_op.h>
#include <ballast/core/kernels/formulas.h>

// The second step of batch normalization: normalize, scale, shift, add and activate.
namespace ballast::detail {

// BnFunction as kernels see it.
template <class A>
struct BnParameters {
  const A* stats;
  const A* weight;
  const A* biases;
  const A* slopes;
  const int32_t* slots;
  int64_t channels;
  A eps, common_slope, tolerance;
  bool absolute, zero_is_positive;

  explicit BnParameters(const BnFunction& f)
      : stats(read<A>(f.stats)),
        weight(read<A>(f.weight)),
        biases(read<A>(f.bias)),
        slopes(read<A>(f.slopes)),
        slots(read<int32_t>(f.slots)),
        channels(f.stats.size(1)),
        eps(A(f.eps)),
        common_slope(A(f.slope)),
        tolerance(A(f.tolerance)),
        absolute(f.absolute),
        zero_is_positive(f.zero_is_positive) {}

  BALLAST_INLINE A mean(int64_t c) const { return stats[c]; }
  BALLAST_INLINE A r(int64_t c) const { return stats[channels + c]; }
  BALLAST_INLINE A scale(int64_t c) const {
    return weight == nullptr ? 1 : absolute ? std::fabs(weight[c]) + eps : weight[c];
  }
  BALLAST_INLINE A bias(int64_t c) const { return biases != nullptr ? biases[c] : 0; }
  BALLAST_INLINE A slope(int64_t c) const { return slopes != nullptr ? slopes[c] : common_slope; }
  BALLAST_INLINE int slot(int64_t c) const { return slots != nullptr ? slots[c] : -1; }
};

// Calls f with the formula of an activation.
template <class F>
void with_activation(BnActivation activation, F&& f) {
  if (activation == BnActivation::Elu) return f(formula::Elu{});
  if (activation == BnActivation::Silu) return f(formula::Silu{});
  f(formula::LeakyRelu{});
}

// The mean is subtracted first: folded into the bias, it would cancel the digits of a small deviation.
// Backward repeats exactly this, so that both agree on the side of a kink.
template <class A>
BALLAST_INLINE A scale_and_shift(A deviation, A gain, A bias) {
#ifdef __CUDA_ARCH__
  return fma(deviation, gain, bias);
#else
  return deviation * gain + bias;
#endif
}

// Reads (x, side). With kSpare, it also copies the channels that have a slot.
template <class T, class Activation, bool kSpare>
struct BnApply : ChannelOp<T, kSpare ? 1 : 2, 1, 0> {
  using A = Wide<T>;
  struct Lane {
    A mean, gain, bias, slope;
    int slot;
  };
  BnParameters<A> p;
  T* spare;
  int64_t spare_length;

  BALLAST_INLINE Lane open(int64_t c, int64_t /*offset*/) const {
    return {p.mean(c), p.scale(c) * p.r(c), p.bias(c), p.slope(c), kSpare ? p.slot(c) : -1};
  }

  BALLAST_INLINE void step(Lane& lane, const A* in, A* out, [[maybe_unused]] int64_t position) const {
    A t = scale_and_shift(in[0] - lane.mean, lane.gain, lane.bias);
    if constexpr (kSpare) {
      if (lane.slot >= 0) spare[lane.slot * spare_length + position] = convert<T>(in[0]);
    } else {
      t += in[1];
    }
    out[0] =
        Activation::value(t + A{0}, lane.slope, A{0});  // + 0 clears the sign of a zero, which backward reads
  }
};

// The precision of a storage type: the relative error of rounding to it, and its smallest positive number.
struct Precision {
  double rounding;
  double smallest;

  static Precision of(DType dtype) {
    if (dtype == DType::Float16) return {0x1p-11, 0x1p-24};
    if (dtype == DType::BFloat16) return {0x1p-8, 0x1p-133};
    return dtype == DType::Float32 ? Precision{0x1p-24, 0x1p-149} : Precision{0x1p-53, 0x1p-1074};
  }
};

// One team numbers the unsafe channels in order.
template <class A>
struct AssignSlots {
  int32_t* slots;
  int32_t* count;
  BnParameters<A> p;
  Precision precision;
  int64_t capacity;
  Faults* faults;

  // Whether rounding the output would cost the rebuilt h more than the tolerance.
  BALLAST_INLINE bool unsafe(int64_t c) const {
    const double slope = p.slope(c);
    const double error =
        precision.rounding * std::fabs(double{p.bias(c)}) + precision.smallest / lesser(slope, 1.0);
    return !(slope > 0 && error < p.tolerance * std::fabs(double{p.scale(c)}));
  }

  template <class Team>
  BALLAST_INLINE void operator()(int64_t /*only*/, const Team& team) const {
    int32_t mine = 0;
    for (int64_t c = team.rank; c < p.channels; c += team.size) {
      slots[c] = -1;
      mine += unsafe(c) ? 1 : 0;
    }
    const int32_t total = team.reduce(mine, Plus{});
    if (team.rank == 0) *count = total;
    if (team.rank == 0 && total > capacity) faults->unsafe_channels = total;
    // Unsafe channels are rare, so each simply counts those before it.
    for (int64_t c = team.rank; c < p.channels && mine > 0; c += team.size) {
      if (!unsafe(c)) continue;
      int32_t before = 0;
      for (int64_t other = 0; other < c; ++other) before += unsafe(other) ? 1 : 0;
      if (before < capacity) slots[c] = before;
    }
  }
};

}  // namespace ballast::detail
