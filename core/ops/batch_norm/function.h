#pragma once

#include <ballast/core/kernels/activations.h>
#include <ballast/core/ops/launch.h>

// The four steps that every form of batch normalization shares: moments, apply, backward sums, backward
// apply. Full-size tensors have one shape, type and layout. Per-channel ones have the wide type, except for
//   moments: float64 [3, C], the count, the mean and the sum of squared deviations;
//   sums:    float64 [3, C], the sums of g, of g * h and of the slope's gradient.
namespace ballast::detail {

// A channel of the pass is one map.
inline ChannelGeometry maps_of(const Tensor& x) {
  const int64_t size = x.shape().numel(2);
  if (x.layout() == Layout::ChannelsLast) return {size, x.size(1), 1, x.size(0)};
  return {1, x.size(0) * x.size(1), size};
}

// out = activation(e * (x - mean) * r + bias + side)
struct BnFunction {
  Tensor stats{};  // [2, C]: the mean and r = 1 / sqrt(variance + eps). Without them or running moments, 0
                   // and 1.
  Tensor weight{};
  Tensor bias{};
  bool absolute = false;  // e = |weight| + eps instead of the weight
  double eps = 0;
  ActivationFormula activation{};
  Tensor slopes{};  // per channel, instead of LeakyRelu's constant
  // If these are set, the kernel works out the statistics from them.
  Tensor running_mean{};
  Tensor running_var{};
  // For a backward that inverts the output, which LeakyRelu and Elu allow:
  double tolerance = 0;
  Tensor slots{};  // int32 [C]: the channel's row in `spare`, or -1 if it can be inverted
  Tensor spare{};  // [rows, values per channel]: the input of channels that cannot
  // Each of the N * C maps counts as a channel, as in instance and group normalization. Only the four steps
  // take such a function, and without a mask.
  bool per_map = false;

  ChannelGeometry geometry(const Tensor& x) const { return per_map ? maps_of(x) : channels_of(x); }
  int64_t channels(const Tensor& x) const { return (per_map ? x.size(0) : 1) * x.size(1); }
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/channel_op.h>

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
  A eps, tolerance;
  Activator<A> activation;
  bool absolute;

  [[gnu::noinline]] BnParameters(const BnFunction& f, int64_t count)
      : stats(read<A>(f.stats)),
        weight(read<A>(f.weight)),
        biases(read<A>(f.bias)),
        slopes(read<A>(f.slopes)),
        slots(read<int32_t>(f.slots)),
        channels(count),
        eps(A(f.eps)),
        tolerance(A(f.tolerance)),
        activation(f.activation),
        absolute(f.absolute) {}

  BALLAST_INLINE A mean(int64_t c) const { return stats != nullptr ? stats[c] : 0; }
  BALLAST_INLINE A r(int64_t c) const { return stats != nullptr ? stats[channels + c] : 1; }
  BALLAST_INLINE A scale(int64_t c) const {
    return weight == nullptr ? 1 : absolute ? std::fabs(weight[c]) + eps : weight[c];
  }
  BALLAST_INLINE A bias(int64_t c) const { return biases != nullptr ? biases[c] : 0; }
  BALLAST_INLINE A slope(int64_t c) const { return slopes != nullptr ? slopes[c] : activation.a; }
  BALLAST_INLINE int slot(int64_t c) const { return slots != nullptr ? slots[c] : -1; }
};

template <class A>
BALLAST_INLINE A inverse_deviation(double variance, double eps) {
#ifdef __CUDA_ARCH__
  return A(rsqrt(variance + eps));
#else
  return A(1 / std::sqrt(variance + eps));
#endif
}

// The rows that keep the input of channels that cannot be inverted.
template <class T>
struct Spare {
  T* rows = nullptr;
  int64_t length = 0;
  Divisor inner{}, channels{};

  static Spare of(T* rows, const Tensor& x) {
    const ChannelGeometry geometry = channels_of(x);
    return {rows, geometry.outer * geometry.inner, Divisor(geometry.inner), Divisor(geometry.channels)};
  }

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

// Calls f with the activation's own formula where the executor specializes, and otherwise with AnyActivation.
template <class Exec, class T, class F>
void with_formula_for(const BnFunction& function, const Tensor& x, F&& f) {
  if constexpr (Exec::template kMaySpecialize<T>) {
    if (Exec::template specializes<T>(function.geometry(x))) {
      return with_activation(function.activation.kind, f);
    }
  }
  f(formula::AnyActivation{});
}

template <class Formula, class... Among>
constexpr bool kIsOneOf = (std::is_same_v<Formula, Among> || ...);

// The same for ops with few kernels, on a GPU: Clamp's, which serves ReLU and the identity too, and those
// that are `Listed`.
template <class Exec, class T, class... Listed, class F>
void with_common_formula(ActivationKind kind, const ChannelGeometry& geometry, F&& f) {
  if constexpr (Exec::template kMaySpecialize<T>) {
    if (Exec::template specializes<T>(geometry)) {
      return with_activation(kind, [&]<class Formula>(Formula) {
        if constexpr (kIsOneOf<Formula, formula::Identity, formula::Clamp>) {
          f(formula::Clamp{});
        } else {
          f(std::conditional_t < Exec::kVectorizes || kIsOneOf<Formula, Listed...>, Formula,
            formula::AnyActivation > {});
        }
      });
    }
  }
  f(formula::AnyActivation{});
}

// The formula of a kernel that is seldom run. A CPU vectorizes no loop with a call in it, so there each keeps
// its own.
template <class Exec, class Formula>
using SeldomFormula = std::conditional_t<Exec::kVectorizes, Formula, formula::AnyActivation>;

}  // namespace ballast::detail
#endif
