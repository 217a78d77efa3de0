#pragma once

#include <ballast/core/kernels/channel_op.h>
#include <ballast/core/kernels/formulas.h>
#include <ballast/core/kernels/vectors.h>

namespace ballast::detail {

template <class T>
struct ChannelSum : ChannelOp<T, 1, 0, 1> {
  using A = Wide<T>;
  using Lane = int;
  A* result;
  double scale;

  BALLAST_INLINE Lane open(int64_t /*channel*/) const { return 0; }
  BALLAST_INLINE void step(Lane /*unused*/, const A* in, A* /*out*/, A* sums) const { sums[0] += in[0]; }
  BALLAST_INLINE void finish(int64_t channel, Lane /*unused*/, const double* totals) const {
    result[channel] = A(scale * totals[0]);
  }
};

template <class T, class Activation>
struct AddBias : ChannelOp<T, 1, 1, 0> {
  using A = Wide<T>;
  using Lane = A;
  const A* bias;

  BALLAST_INLINE Lane open(int64_t channel) const { return bias[channel]; }
  BALLAST_INLINE void step(Lane lane, const A* in, A* out, A* /*sums*/) const {
    out[0] = Activation::value(in[0] + lane, A{0}, A{0});
  }
};

template <class A>
struct Candidate {
  A value;
  int64_t position;  // negative if there is none
};

struct BetterCandidate {
  template <class A>
  BALLAST_INLINE Candidate<A> operator()(Candidate<A> a, Candidate<A> b) const {
    if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
    const bool a_nan = a.value != a.value;
    const bool b_nan = b.value != b.value;
    if (a.value == b.value || (a_nan && b_nan)) return a.position < b.position ? a : b;
    return a_nan || a.value > b.value ? a : b;
  }
};

template <class T>
struct ArgMax {
  int64_t* positions;
  const T* x;
  Vectors vectors;

  template <class Team>
  BALLAST_INLINE void operator()(int64_t vector, const Team& team) const {
    const T* values = x + vectors.at(vector, 0);
    Candidate<Wide<T>> best{0, -1};
    for (int64_t i = team.rank; i < vectors.length; i += team.size) {
      best = BetterCandidate{}(best, {widen(values[i * vectors.inner.value()]), i});
    }
    best = team.reduce(best, BetterCandidate{});
    if (team.rank == 0) positions[vector] = best.position;
  }
};

template <class Exec>
struct ReduceKernels final : ReduceBackend {
  void sum(const Tensor& sums, const Tensor& x, const ChannelGeometry& geometry,
           double scale) const override {
    with_float_type(x.dtype(), [&]<class T>(T) {
      Exec::channel_pass(geometry, ChannelSum<T>{{{read<T>(x)}}, write<Wide<T>>(sums), scale});
    });
  }

  void add_bias(const Tensor& x, const Tensor& bias, const ChannelGeometry& geometry,
                AfterBias after) const override {
    with_float_type(x.dtype(), [&]<class T>(T) {
      const auto run = [&]<class Activation>(Activation) {
        Exec::channel_pass(geometry,
                           AddBias<T, Activation>{{{read<T>(x)}, {write<T>(x)}}, read<Wide<T>>(bias)});
      };
      if (after == AfterBias::Relu) return run(formula::Relu{});
      after == AfterBias::Gelu ? run(formula::Gelu{}) : run(formula::Identity{});
    });
  }

  void argmax(const Tensor& positions, const Tensor& x, const AxisSplit& split) const override {
    with_float_type(x.dtype(), [&]<class T>(T) {
      const Vectors vectors(split);
      Exec::for_each_team(vectors.count, vectors.adjacent(),
                          ArgMax<T>{write<int64_t>(positions), read<T>(x), vectors});
    });
  }
};

}  // namespace ballast::detail
