#pragma once

#include <ballast/core/backend/batch_norm.h>
#include <ballast/core/kernels/bn_moments.h>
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

// Calls f with the formula of an activation. If it is to be inverted, that is LeakyRelu or Elu.
template <bool kInverted, class F>
void with_activation(const BnFunction& function, F&& f) {
  if (function.activation == BnActivation::Elu) return f(formula::Elu{});
  if constexpr (!kInverted) {
    if (function.activation == BnActivation::Silu) return f(formula::Silu{});
    if (!function.slopes.defined() && function.slope == 1) return f(formula::Identity{});
    if (!function.slopes.defined() && function.slope == 0 && !function.zero_is_positive)
      return f(formula::Relu{});
  }
  f(formula::LeakyRelu{});
}

// The rows that keep the input of channels that cannot be inverted.
template <class T>
struct Spare {
  T* rows = nullptr;
  int64_t length = 0;
  Divisor inner{}, channels{};

  BALLAST_NOINLINE T& at(int slot, int64_t offset) const {
    const auto [plane, within] = inner.divide(offset);
    return rows[slot * length + channels.divide(plane).quotient * inner.value() + within];
  }
};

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

// What the step does beside its formula: nothing, add a side input and write a mask, or fill the spare rows.
enum class Extra { None, Side, Spare };

// Reads x, or (x, side). With a side input, the slope tells ReLU from the identity.
template <class T, class Activation, Extra kExtra>
struct BnApply : ChannelOp<T, kExtra == Extra::Side ? 2 : 1, 1, 0> {
  using A = Wide<T>;
  static constexpr bool kWritesMask = kExtra == Extra::Side;
  static constexpr bool kHasRareLanes = kExtra == Extra::Spare;
  struct Lane {
    A mean, gain, bias, slope;
    int slot;
  };
  BnParameters<A> p;
  const A* running_mean;
  const A* running_var;
  double eps;
  Spare<T> spare;

  BALLAST_INLINE Lane prepare(int64_t c) const {
    return {0, p.scale(c), p.bias(c), p.slope(c), kHasRareLanes ? p.slot(c) : -1};
  }

  BALLAST_INLINE Lane open(int64_t c) const {
    Lane lane = prepare(c);
    lane.mean = running_mean != nullptr ? running_mean[c] : p.mean(c);
    lane.gain *= running_mean != nullptr ? inverse_deviation<A>(running_var[c], eps) : p.r(c);
    return lane;
  }

  BALLAST_INLINE void complete(Lane& lane, const MeasureMoments<T>& first, A pivot,
                               const double* totals) const {
    const Moments moments = first.moments_of(pivot, totals);
    lane.mean = A(moments.mean);
    lane.gain *= inverse_deviation<A>(moments.squares / moments.count, eps);
  }

  BALLAST_INLINE void step(const Lane& lane, const A* in, A* out, A* /*sums*/) const {
    A t = scale_and_shift(in[0] - lane.mean, lane.gain, lane.bias);
    if constexpr (kExtra == Extra::Side) {
      t += in[1];
      out[0] = ((t <= 0) & (p.common_slope == 0)) ? A{0} : t;
    } else {
      // Adding 0 clears the sign of a zero, which an inversion reads.
      constexpr bool kInvertible =
          std::is_same_v<Activation, formula::LeakyRelu> || std::is_same_v<Activation, formula::Elu>;
      out[0] = Activation::value(kInvertible ? t + A{0} : t, lane.slope, A{0});
    }
  }

  BALLAST_INLINE bool rare(const Lane& lane) const { return lane.slot >= 0; }
  BALLAST_INLINE void rare_step(const Lane& lane, const A* in, A* out, A* sums, int64_t offset) const {
    spare.at(lane.slot, offset) = convert<T>(in[0]);
    step(lane, in, out, sums);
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
