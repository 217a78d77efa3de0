#pragma once

#include <ballast/core/backend/normalize.h>
#include <ballast/core/kernels/channel_op.h>

namespace ballast::detail {

// 1 / d as two factors, since for very large or small d it has no place in the type itself.
template <class A>
struct Reciprocal {
  A first;
  A second;  // both are negated where the clamp made d a constant, which leaves their product as it is

  BALLAST_INLINE A times(A value) const { return value * first * second; }
  BALLAST_INLINE bool clamped() const { return std::signbit(first); }

  // Of d = mantissa * 2^exponent.
  BALLAST_INLINE static Reciprocal of(double mantissa, int exponent, bool clamped) {
    const double sign = clamped ? -1 : 1;
    if (mantissa == 0) return {A{-0.0}, 0};
    if (!std::isfinite(mantissa)) return {1, A(1 / mantissa)};
    int more = 0;
    mantissa = std::frexp(mantissa, &more);
    exponent += more;
    return {A(std::ldexp(sign, -exponent / 2)), A(std::ldexp(sign / mantissa, exponent / 2 - exponent))};
  }
};

// Sums |x|^p without overflow or underflow, in one pass: small, middling and large values go to three sums
// with scales of their own (Blue, 1978).
template <class T>
struct MeasureNorm : ChannelOp<T, 1, 0, 3> {
  using A = Wide<T>;
  static constexpr bool kDouble = std::is_same_v<A, double>;
  static constexpr int kShift = kDouble ? 600 : 90;
  static constexpr A kUp = A(kDouble ? 0x1p600 : 0x1p90);
  static constexpr A kLarge = A(kDouble ? 0x1p400 : 0x1p40);
  struct Lane {
    A small, middling, large;
  };
  Reciprocal<A>* divisors;
  bool squares;
  double eps;
  bool add_eps;

  BALLAST_INLINE Lane open(int64_t /*vector*/, int64_t /*offset*/) const { return {}; }

  BALLAST_INLINE void step(Lane& lane, const A* in, A* /*out*/, int64_t /*position*/) const {
    const A size = std::fabs(in[0]);
    const bool large = size > kLarge;
    const bool small = size < 1 / kLarge;
    const A scaled = size * (large ? 1 / kUp : small ? kUp : 1);
    const A term = squares ? scaled * scaled : scaled;
    lane.small += small ? term : 0;
    lane.middling += small || large ? 0 : term;
    lane.large += large ? term : 0;
  }

  BALLAST_INLINE void close(const Lane& lane, int64_t /*vector*/, int64_t /*n*/, double* sums) const {
    sums[0] = lane.small;
    sums[1] = lane.middling;
    sums[2] = lane.large;
  }

  BALLAST_INLINE void finish(int64_t vector, const double* sums) const {
    // The norm is mantissa * 2^exponent, at the scale of the highest sum in use.
    const int power = squares ? 2 : 1;
    const int exponent = sums[2] != 0 ? kShift : sums[1] != 0 ? 0 : -kShift;
    const double total = exponent > 0    ? sums[2] + std::ldexp(sums[1], -power * kShift)
                         : exponent == 0 ? sums[1] + std::ldexp(sums[0], -power * kShift)
                                         : sums[0];
    const double mantissa = squares ? std::sqrt(total) : total;
    const double floor = add_eps ? std::sqrt(eps) : eps;
    const double scaled_floor = std::ldexp(floor, -exponent);
    if (add_eps && std::isfinite(scaled_floor)) {
      divisors[vector] = Reciprocal<A>::of(
          mantissa == mantissa ? std::hypot(mantissa, scaled_floor) : mantissa, exponent, false);
    } else if (mantissa < scaled_floor) {
      divisors[vector] = Reciprocal<A>::of(floor, 0, true);
    } else {
      divisors[vector] = Reciprocal<A>::of(mantissa, exponent, false);
    }
  }
};

template <class T>
struct DivideByNorm : ChannelOp<T, 1, 1, 0> {
  using A = Wide<T>;
  using Lane = Reciprocal<A>;
  const Lane* divisors;

  BALLAST_INLINE Lane open(int64_t vector, int64_t /*offset*/) const { return divisors[vector]; }
  BALLAST_INLINE void step(Lane& lane, const A* in, A* out, int64_t /*position*/) const {
    out[0] = lane.times(in[0]);
  }
};

// Reads (dy, x), and sums y * dy.
template <class T>
struct ProjectOnOutput : ChannelOp<T, 2, 0, 1> {
  using A = Wide<T>;
  struct Lane {
    Reciprocal<A> divisor;
    A sum;
  };
  const Reciprocal<A>* divisors;
  A* projections;

  BALLAST_INLINE Lane open(int64_t vector, int64_t /*offset*/) const { return {divisors[vector], 0}; }
  BALLAST_INLINE void step(Lane& lane, const A* in, A* /*out*/, int64_t /*position*/) const {
    lane.sum += lane.divisor.times(in[1]) * in[0];
  }
  BALLAST_INLINE void close(const Lane& lane, int64_t /*vector*/, int64_t /*n*/, double* sums) const {
    sums[0] = lane.sum;
  }
  BALLAST_INLINE void finish(int64_t vector, const double* sums) const {
    projections[vector] = divisors[vector].clamped() ? 0 : A(sums[0]);
  }
};

// dx = (dy - u * projection) / d, where u is y for L2 and the sign of x for L1.
template <class T>
struct NormalizeGradient : ChannelOp<T, 2, 1, 0> {
  using A = Wide<T>;
  struct Lane {
    Reciprocal<A> divisor;
    A projection;
  };
  const Reciprocal<A>* divisors;
  const A* projections;
  bool squares;

  BALLAST_INLINE Lane open(int64_t vector, int64_t /*offset*/) const {
    return {divisors[vector], projections[vector]};
  }
  BALLAST_INLINE void step(Lane& lane, const A* in, A* out, int64_t /*position*/) const {
    const A u = squares ? lane.divisor.times(in[1]) : A(int(in[1] > 0) - int(in[1] < 0));
    out[0] = lane.divisor.times(in[0] - u * lane.projection);
  }
};

template <class Exec>
struct NormalizeKernels final : NormalizeBackend {
  void forward(const Tensor& y, const Normalization& problem) const override {
    with_float_type(y.dtype(), [&]<class T>(T) {
      auto* divisors = static_cast<Reciprocal<Wide<T>>*>(write_bytes(problem.divisors));
      const T* x = read<T>(problem.x);
      Exec::channel_pass(problem.geometry,
                         MeasureNorm<T>{{{x}}, divisors, problem.p == 2, problem.eps, problem.add_eps});
      Exec::channel_pass(problem.geometry, DivideByNorm<T>{{{x}, {write<T>(y)}}, divisors});
    });
  }

  void backward(const Tensor& dx, const Tensor& dy, const Normalization& problem) const override {
    const Tensor scratch = empty({problem.divisors.size(0)}, problem.divisors.options());
    with_float_type(dx.dtype(), [&]<class T>(T) {
      const auto* divisors = static_cast<const Reciprocal<Wide<T>>*>(read_bytes(problem.divisors));
      auto* projections = write<Wide<T>>(scratch);
      const T* x = read<T>(problem.x);
      Exec::channel_pass(problem.geometry, ProjectOnOutput<T>{{{read<T>(dy), x}}, divisors, projections});
      Exec::channel_pass(
          problem.geometry,
          NormalizeGradient<T>{{{read<T>(dy), x}, {write<T>(dx)}}, divisors, projections, problem.p == 2});
    });
  }
};

}  // namespace ballast::detail
