#pragma once

#include <ballast/core/kernels/bn_apply.h>

// The last two steps of batch normalization. Both begin by recovering, for each element, the normalized input
// h and the gradient g behind the activation: from the saved input, or by inverting the output.
namespace ballast::detail {

template <class A>
struct Recovered {
  A h;
  A g;
  A extra;  // a rectifier's gradient for its slope; for an inverted ELU, 1 if h is imprecise
};

// Reads (dout, x), and with kGate (dout, x, out), where the sign of `out` stands in for that of its argument.
template <class T, class Activation, bool kGate>
struct FromInput {
  using A = Wide<T>;
  static constexpr int kInputs = kGate ? 3 : 2;
  static constexpr bool kCountsImprecise = false;
  struct Lane {
    A mean, r, gain, bias, slope;
  };
  BnParameters<A> p;

  BALLAST_INLINE Lane open(int64_t c) const {
    return {p.mean(c), p.r(c), p.scale(c) * p.r(c), p.bias(c), p.slope(c)};
  }

  BALLAST_INLINE Recovered<A> operator()(const Lane& lane, const A* in, int64_t /*position*/) const {
    const A deviation = in[1] - lane.mean;
    const A t = kGate ? in[kInputs - 1] : scale_and_shift(deviation, lane.gain, lane.bias);
    const A g = Activation::gradient(in[0], t, lane.slope, A(p.zero_is_positive));
    return {deviation * lane.r, g,
            std::is_same_v<Activation, formula::LeakyRelu> && !(t > 0) ? t * in[0] : 0};
  }
};

// Reads (dout, out). The inversion stays in registers, so neither tensor is changed or rounded again.
template <class T, class Activation>
struct FromOutput {
  using A = Wide<T>;
  static constexpr int kInputs = 2;
  static constexpr bool kCountsImprecise = std::is_same_v<Activation, formula::Elu>;
  struct Lane {
    A inverse_scale, bias, slope, inverse_slope;
    int kept;  // the channel, if it has a slot; otherwise -1
  };
  BnParameters<A> p;
  const T* spare;
  int64_t spare_length;
  A rounding;

  BALLAST_INLINE Lane open(int64_t c) const {
    return {1 / p.scale(c), p.bias(c), p.slope(c), 1 / p.slope(c), p.slot(c) >= 0 ? static_cast<int>(c) : -1};
  }

  BALLAST_INLINE Recovered<A> operator()(const Lane& lane, const A* in, int64_t position) const {
    if (lane.kept >= 0) {
      const FromInput<T, Activation, false> direct{p};
      const A kept[2] = {in[0], widen(spare[p.slots[lane.kept] * spare_length + position])};
      return direct(direct.open(lane.kept), kept, position);
    }
    const A z = in[1];
    // A small negative value rounds to -0, so where zero counts as positive only the sign bit can tell.
    const bool positive = p.zero_is_positive ? !std::signbit(z) : z > 0;
    A y = z;
    A g = in[0];
    A extra = 0;
    if constexpr (kCountsImprecise) {
      if (!positive) {
        // Near saturation the output has lost y. The floor keeps it finite, and the loss is counted.
        const A ratio = greater(z * lane.inverse_slope, A{-1});
        const A exponential = greater(1 + ratio, rounding / 2);
        y = ratio > A{-0.5} ? std::log1p(ratio) : std::log(exponential);
        g *= greater(z + lane.slope, A{0});
        const A error = rounding * -ratio / exponential * std::fabs(lane.inverse_scale);
        extra = error > p.tolerance || 1 + ratio < rounding ? 1 : 0;
      }
    } else {
      y = positive ? z : z * lane.inverse_slope;
      g = positive ? g : g * lane.slope;
      extra = positive ? 0 : y * in[0];
    }
    return {(y - lane.bias) * lane.inverse_scale, g, extra};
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

// Writes (frozen dx, dside).
template <class T, class Recover>
struct BnBackwardSums : ChannelOp<T, Recover::kInputs, 2, 3> {
  using A = Wide<T>;
  struct Lane {
    typename Recover::Lane constants;
    A gain, g, gh, extra;
  };
  Recover recover;
  ParameterGradients<A> gradients;
  bool accumulate;
  Faults* faults;

  BALLAST_INLINE Lane open(int64_t c, int64_t /*offset*/) const {
    return {recover.open(c), recover.p.scale(c) * recover.p.r(c), 0, 0, 0};
  }

  BALLAST_INLINE void step(Lane& lane, const A* in, A* out, int64_t position) const {
    const Recovered<A> element = recover(lane.constants, in, position);
    lane.g += element.g;
    lane.gh += element.g * element.h;
    lane.extra += element.extra;
    out[0] = lane.gain * element.g;
    out[1] = element.g;
  }

  BALLAST_INLINE void close(const Lane& lane, int64_t /*channel*/, int64_t /*n*/, double* sums) const {
    sums[0] = lane.g;
    sums[1] = lane.gh;
    sums[2] = lane.extra;
  }

  BALLAST_INLINE void finish(int64_t c, const double* sums) const {
    if (Recover::kCountsImprecise && sums[2] > 0)
      atomic_add(&faults->imprecise_values, static_cast<int64_t>(sums[2]));
    for (int k = 0; k < 3; ++k) {
      double& total = gradients.sums[k * recover.p.channels + c];
      total = accumulate ? total + sums[k] : sums[k];
    }
    gradients(c);
  }
};

// dx = e * r * (g - sum(g) / M - h * sum(g * h) / M)
template <class T, class Recover>
struct BnBackwardApply : ChannelOp<T, Recover::kInputs, 1, 0> {
  using A = Wide<T>;
  struct Lane {
    typename Recover::Lane constants;
    A gain, mean_g, mean_gh;
  };
  Recover recover;
  const double* sums;
  const double* moments;

  BALLAST_INLINE Lane open(int64_t c, int64_t /*offset*/) const {
    const A count = A(moments[0]);
    return {recover.open(c), recover.p.scale(c) * recover.p.r(c), A(sums[c]) / count,
            A(sums[recover.p.channels + c]) / count};
  }

  BALLAST_INLINE void step(Lane& lane, const A* in, A* out, int64_t position) const {
    const Recovered<A> element = recover(lane.constants, in, position);
    out[0] = lane.gain * (element.g - lane.mean_g - element.h * lane.mean_gh);
  }
};

// Calls f with the way to recover that suits `problem`, and the tensors that it reads.
template <class T, class F>
void with_recovery(const BnBackward& problem, F&& f) {
  const BnFunction& function = problem.function;
  const BnParameters<Wide<T>> p(function);
  const T* dout = read<T>(problem.dout);
  if (problem.out.defined() && !problem.invert) {
    return f(FromInput<T, formula::LeakyRelu, true>{p}, dout, read<T>(problem.x), read<T>(problem.out));
  }
  with_activation(function.activation, [&]<class Activation>(Activation) {
    if constexpr (!std::is_same_v<Activation, formula::Silu>) {
      if (problem.invert) {
        const int64_t length = function.spare.defined() ? function.spare.size(1) : 0;
        const auto rounding = Wide<T>(Precision::of(dtype_of<T>()).rounding);
        return f(FromOutput<T, Activation>{p, read<T>(function.spare), length, rounding}, dout,
                 read<T>(problem.out));
      }
    }
    f(FromInput<T, Activation, false>{p}, dout, read<T>(problem.x));
  });
}

}  // namespace ballast::detail
