#pragma once

#include <ballast/core/kernels/bn_apply.h>

// The last two steps of batch normalization. Both begin by recovering, for each element, the normalized input
// h and the gradient g behind the activation: from the saved input, or by inverting the output.
namespace ballast::detail {

// A channel's common factors are left out, and applied to the sums.
template <class A>
struct Recovered {
  A deviation;  // h over the lane's `unit`
  A g;
  // A rectifier's gradient for its slope, over extra_unit(). For an inverted ELU, 1 if h is imprecise.
  A extra;
};

// Reads (dout, x), and with kMasked the mask, which stands in for ReLU's argument.
template <class T, class Formula, bool kMasked>
struct FromInput {
  using A = Wide<T>;
  using Activation = Formula;
  static constexpr bool kReadsMask = kMasked;
  static constexpr bool kHasRareLanes = false;
  static constexpr int kSums = std::is_same_v<Activation, formula::LeakyRelu> ? 3 : 2;
  struct Lane {
    A mean, unit, gain, bias, slope;
  };
  BnParameters<A> p;

  BALLAST_INLINE Lane open(int64_t c) const {
    return {p.mean(c), p.r(c), p.scale(c) * p.r(c), p.bias(c), p.slope(c)};
  }

  BALLAST_INLINE static A extra_unit(const Lane& /*lane*/) { return 1; }

  BALLAST_INLINE Recovered<A> operator()(const Lane& lane, const A* in) const {
    const A deviation = in[1] - lane.mean;
    if constexpr (kMasked) {
      return {deviation, in[2] != 0 ? in[0] : 0, 0};
    } else {
      const A t = scale_and_shift(deviation, lane.gain, lane.bias);
      return {deviation, Activation::gradient(in[0], t, lane.slope, A(p.zero_is_positive)),
              t > 0 ? 0 : t * in[0]};
    }
  }
};

// Reads (dout, out). The inversion stays in registers, so neither tensor is changed or rounded again.
template <class T, class Formula>
struct FromOutput {
  using A = Wide<T>;
  using Activation = Formula;
  static constexpr bool kReadsMask = false;
  static constexpr bool kHasRareLanes = true;
  static constexpr int kSums = 3;
  struct Lane {
    A unit, gain, bias, slope, inverse_slope;
    int kept;  // the channel, if it has a slot; otherwise -1
  };
  BnParameters<A> p;
  Spare<const T> spare;
  A rounding;

  BALLAST_INLINE Lane open(int64_t c) const {
    const bool kept = p.slot(c) >= 0;
    return {kept ? p.r(c) : 1 / p.scale(c), p.scale(c) * p.r(c), p.bias(c), p.slope(c), 1 / p.slope(c),
            kept ? static_cast<int>(c) : -1};
  }

  BALLAST_INLINE static A extra_unit(const Lane& lane) {
    return std::is_same_v<Activation, formula::Elu> || lane.kept >= 0 ? 1 : lane.inverse_slope;
  }

  BALLAST_NOINLINE Recovered<A> from_spare(int channel, A dout, int64_t offset) const {
    const FromInput<T, Activation, false> direct{p};
    const A in[2] = {dout, widen(spare.at(p.slots[channel], offset))};
    Recovered<A> element = direct(direct.open(channel), in);
    if (direct.kSums < kSums) element.extra = 0;
    return element;
  }

  BALLAST_INLINE Recovered<A> operator()(const Lane& lane, const A* in) const {
    const A z = in[1];
    // A small negative value rounds to -0, so where zero counts as positive only the sign bit can tell.
    using Bits = std::conditional_t<sizeof(A) == 8, int64_t, int32_t>;
    const bool positive = same_bits<Bits>(z) > -Bits{p.zero_is_positive};
    A y = z;
    A g = in[0];
    A extra = 0;
    if constexpr (std::is_same_v<Activation, formula::Elu>) {
      if (!positive) {
        // Near saturation the output has lost y. The floor keeps it finite, and the loss is counted.
        const A ratio = greater(z * lane.inverse_slope, A{-1});
        const A exponential = greater(1 + ratio, rounding / 2);
        y = ratio > A{-0.5} ? elementary::log1p(ratio) : elementary::log(exponential);
        g *= greater(z + lane.slope, A{0});
        const A error = rounding * -ratio / exponential * std::fabs(lane.unit);
        extra = error > p.tolerance || 1 + ratio < rounding ? 1 : 0;
      }
    } else {
      y = positive ? z : z * lane.inverse_slope;
      g = positive ? g : g * lane.slope;
      extra = positive ? 0 : z * in[0];
    }
    return {y - lane.bias, g, extra};
  }
};

template <class A>
struct ParameterGradients {
  A* dweight;
  A* dbias;
  A* dslopes;
  double* sums;
  BnParameters<A> p;
  double share;

  ParameterGradients(const BnSums& results, const BnFunction& function, double fraction)
      : dweight(write<A>(results.dweight)),
        dbias(write<A>(results.dbias)),
        dslopes(write<A>(results.dslopes)),
        sums(write<double>(results.sums)),
        p(function),
        share(fraction) {}

  BALLAST_INLINE void operator()(int64_t c) const {
    if (dbias != nullptr) dbias[c] = A(share * sums[c]);
    if (dweight != nullptr)
      dweight[c] = A((p.absolute && p.weight[c] < 0 ? -share : share) * sums[p.channels + c]);
    if (dslopes != nullptr) dslopes[c] = A(share * sums[2 * p.channels + c]);
  }
};

// What the two steps share. `Step` defines use(lane, element, out, sums), and both write (dx, dside).
template <class Step, class T, class Recover, int kSums>
struct RecoveringOp : ChannelOp<T, 2, Recover::kReadsMask ? 2 : 1, kSums> {
  using A = Wide<T>;
  static constexpr bool kReadsMask = Recover::kReadsMask;
  static constexpr bool kHasRareLanes = Recover::kHasRareLanes;
  struct Lane : Recover::Lane {
    A mean_g, slant;  // the second is the mean of g * h, times the unit
  };
  Recover recover;

  BALLAST_INLINE Lane prepare(int64_t c) const { return {recover.open(c), 0, 0}; }
  BALLAST_INLINE void step(const Lane& lane, const A* in, A* out, A* sums) const {
    pass_on(lane, recover(lane, in), out, sums);
  }
  BALLAST_INLINE bool rare(const Lane& lane) const { return lane.kept >= 0; }
  BALLAST_INLINE void rare_step(const Lane& lane, const A* in, A* out, A* sums, int64_t offset) const {
    pass_on(lane, recover.from_spare(lane.kept, in[0], offset), out, sums);
  }

  BALLAST_INLINE static void pass_on(const Lane& lane, const Recovered<A>& element, A* out, A* sums) {
    out[0] = lane.gain * Step::use(lane, element, sums);
    if constexpr (kReadsMask) out[1] = element.g;
  }
};

// Its dx is that of frozen moments.
template <class T, class Recover>
struct BnBackwardSums : RecoveringOp<BnBackwardSums<T, Recover>, T, Recover, Recover::kSums> {
  using A = Wide<T>;
  using Lane = typename BnBackwardSums::RecoveringOp::Lane;
  ParameterGradients<A> gradients;
  bool accumulate;
  Faults* faults;

  BALLAST_INLINE Lane open(int64_t c) const { return this->prepare(c); }

  BALLAST_INLINE static A use(const Lane& /*lane*/, const Recovered<A>& element, A* sums) {
    sums[0] += element.g;
    sums[1] += element.g * element.deviation;
    if constexpr (Recover::kSums > 2) sums[2] += element.extra;
    return element.g;
  }

  BALLAST_INLINE void finish(int64_t c, const Lane& lane, const double* totals) const {
    const double all[3] = {totals[0], totals[1] * lane.unit,
                           Recover::kSums > 2 ? totals[Recover::kSums - 1] * Recover::extra_unit(lane) : 0};
    if (std::is_same_v<typename Recover::Activation, formula::Elu> && all[2] > 0)
      atomic_add(&faults->imprecise_values, static_cast<int64_t>(all[2]));
    for (int k = 0; k < 3; ++k) {
      double& total = gradients.sums[k * gradients.p.channels + c];
      total = accumulate ? total + all[k] : all[k];
    }
    gradients(c);
  }
};

// dx = e * r * (g - sum(g) / M - h * sum(g * h) / M)
template <class T, class Recover>
struct BnBackwardApply : RecoveringOp<BnBackwardApply<T, Recover>, T, Recover, 0> {
  using A = Wide<T>;
  using Lane = typename BnBackwardApply::RecoveringOp::Lane;
  const double* sums;
  const double* moments;

  BALLAST_INLINE Lane open(int64_t c) const {
    const auto constants = this->recover.open(c);
    const A count = A(moments[0]);
    return {constants, A(sums[c]) / count, A(sums[this->recover.p.channels + c]) / count * constants.unit};
  }

  // Until complete(), mean_g holds the count.
  BALLAST_INLINE Lane prepare(int64_t c) const { return {this->recover.open(c), A(moments[0]), 0}; }

  template <class First>
  BALLAST_INLINE void complete(Lane& lane, const First& /*first*/, const typename First::Lane& /*its_lane*/,
                               const double* totals) const {
    lane.slant = A(totals[1]) * lane.unit / lane.mean_g * lane.unit;
    lane.mean_g = A(totals[0]) / lane.mean_g;
  }

  BALLAST_INLINE static A use(const Lane& lane, const Recovered<A>& element, A* /*sums*/) {
    return element.g - lane.mean_g - element.deviation * lane.slant;
  }
};

}  // namespace ballast::detail
