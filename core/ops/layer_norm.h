#pragma once

#include <ballast/core/kernels/number.h>
#include <ballast/core/ops/launch.h>

// Normalization of the vectors along an axis of memory, with a weight and a bias for each position:
// y = h * weight + bias, and dx = r * (g - mean(g) - h * mean(g * h)), where g = dy * weight.
namespace ballast::detail {

// A vector's mean is pivot + offset. Kept apart, they lose no digit of a deviation, however large the mean.
template <class A>
struct alignas(16) VectorStats {
  A pivot, offset, r, unused;

  // The median of three of a vector's values, since an outlier would cost digits.
  template <class T>
  BALLAST_INLINE static A pivot_of(const T* values, int64_t length, int64_t stride) {
    return median_of(widen(values[(length * 15 >> 6) * stride]), widen(values[(length * 37 >> 6) * stride]),
                     widen(values[(length * 53 >> 6) * stride]));
  }
  // From the sums of the deviations from the pivot, and of their squares.
  BALLAST_INLINE static VectorStats of(A pivot, A sum, A squares, A length, A eps) {
    const A offset = sum / length;
    return {pivot, offset, 1 / std::sqrt(greater(squares / length - offset * offset, A{0}) + eps), 0};
  }
  BALLAST_INLINE A h(A x) const { return (x - pivot - offset) * r; }
};

struct LayerNormProblem {
  AxisSplit split;
  double eps;
  bool centred;  // if not, the mean counts as 0, which gives RMSNorm
  Tensor x{};
  Tensor weight{}, bias{};  // wide and optional
  Tensor stats{};           // wide [vectors, 4]: written forward, if defined, and read backward
};

// Each result is optional. The parameters' gradients come as wide [parts, length], which the op allocates and
// its caller adds up.
struct LayerNormGradients {
  Tensor dx;  // may be dy
  bool wants_parameters;
  Tensor partial{};  // an op may add to this gradient instead, and then drops dx
  Tensor dweights{}, dbiases{};
};

struct LayerNormForward {
  Tensor y;
  const LayerNormProblem& problem;

  template <class Exec>
  void run() const;
};

struct LayerNormBackward {
  LayerNormGradients& results;
  Tensor dy;
  const LayerNormProblem& problem;

  template <class Exec>
  void run() const;
};

// Either direction, backward if `results` is set, with each vector read once and kept in the cache or in
// registers. Returns false, having done nothing, unless the device has such loops for the problem.
struct LayerNormInOnePass {
  Tensor y_or_dy;
  LayerNormGradients* results;
  const LayerNormProblem& problem;

  template <class Exec>
  bool run() const;
};

template <>
bool LayerNormInOnePass::run<CpuExecutor>() const;
template <>
bool LayerNormInOnePass::run<CudaExecutor>() const;

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/vector_pass.h>

namespace ballast::detail {

template <class A>
struct TwoSums {
  A first, second;
};

template <class T, int In, bool kMaps>
struct LayerNormOp : VectorOp<T, In, TwoSums<Wide<T>>, kMaps> {
  using A = Wide<T>;
  using Total = TwoSums<A>;
  static constexpr bool kMapNeedsTotal = kMaps;

  BALLAST_INLINE Total start() const { return {0, 0}; }
  BALLAST_INLINE Total merge(const Total& a, const Total& b) const {
    return {a.first + b.first, a.second + b.second};
  }

  // A parameter's values at the positions of a batch, or `absent` if it is null.
  template <int N>
  BALLAST_INLINE static Pack<A, N> fetch(const A* parameter, A absent, const VectorBatch<A, In, N>& batch) {
    if (parameter != nullptr && batch.step == 1 && batch.count == N && aligned(parameter + batch.first))
      return load<N>(parameter + batch.first);
    Pack<A, N> values;
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i)
      values.at[i] = parameter != nullptr && i < batch.count ? parameter[batch.position(i)] : absent;
    return values;
  }
};

template <class T>
struct LayerNormValues : LayerNormOp<T, 1, true> {
  using A = Wide<T>;
  using Total = TwoSums<A>;
  using Lane = VectorStats<A>;
  Vectors vectors;
  const A* weight;
  const A* bias;
  Lane* stats;
  A eps;
  bool centred;

  BALLAST_INLINE Lane open(int64_t vector) const {
    if (!centred) return {};
    return {Lane::pivot_of(this->inputs[0] + vectors.at(vector, 0), vectors.length, vectors.inner.value()), 0,
            0, 0};
  }
  template <int N>
  BALLAST_INLINE void take(const Lane& lane, Total& total, const VectorBatch<A, 1, N>& batch) const {
    Total part{0, 0};
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i) {
      const A deviation = i < batch.count ? batch.values[0][i] - lane.pivot : 0;
      part = this->merge(part, {deviation, deviation * deviation});
    }
    total = this->merge(total, part);
  }
  BALLAST_INLINE void complete(Lane& lane, const Total& total) const {
    lane = Lane::of(lane.pivot, centred ? total.first : 0, total.second, A(vectors.length), eps);
  }
  BALLAST_INLINE void finish(int64_t vector, Lane lane, const Total& total) const {
    if (stats == nullptr) return;
    complete(lane, total);
    stats[vector] = lane;
  }
  template <int N>
  BALLAST_INLINE void map(const Lane& lane, const VectorBatch<A, 1, N>& batch, A (&y)[N]) const {
    const auto w = this->fetch(weight, 1, batch);
    const auto b = this->fetch(bias, 0, batch);
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i) y[i] = lane.h(batch.values[0][i]) * w.at[i] + b.at[i];
  }
};

// The inputs are dy and x.
template <class T>
struct LayerNormInputGradient : LayerNormOp<T, 2, true> {
  using A = Wide<T>;
  using Total = TwoSums<A>;
  struct Lane {
    VectorStats<A> stats;
    A mean_g, slant;
  };
  const A* weight;
  const VectorStats<A>* stats;
  A share;  // 1 / length
  bool centred;

  BALLAST_INLINE Lane open(int64_t vector) const { return {stats[vector], 0, 0}; }
  template <int N>
  BALLAST_INLINE void take(const Lane& lane, Total& total, const VectorBatch<A, 2, N>& batch) const {
    const auto w = this->fetch(weight, 1, batch);
    Total part{0, 0};
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i) {
      const A g = batch.values[0][i] * w.at[i];
      part = this->merge(part, {g, i < batch.count ? g * lane.stats.h(batch.values[1][i]) : 0});
    }
    total = this->merge(total, part);
  }
  BALLAST_INLINE void finish(int64_t /*vector*/, const Lane& /*lane*/, const Total& /*total*/) const {}
  BALLAST_INLINE void complete(Lane& lane, const Total& total) const {
    lane.mean_g = centred ? total.first * share : 0;
    lane.slant = total.second * share;
  }
  template <int N>
  BALLAST_INLINE void map(const Lane& lane, const VectorBatch<A, 2, N>& batch, A (&dx)[N]) const {
    const auto w = this->fetch(weight, 1, batch);
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i)
      dx[i] = lane.stats.r *
              (batch.values[0][i] * w.at[i] - lane.mean_g - lane.stats.h(batch.values[1][i]) * lane.slant);
  }
};

// The inputs are dy and x. It runs across the normalized vectors, so each of its values has statistics of its
// own. A part is the whole tensor if those vectors are rows, and otherwise one index of `outer`.
template <class T>
struct LayerNormParameterSums : LayerNormOp<T, 2, false> {
  using A = Wide<T>;
  using Total = TwoSums<A>;
  using Lane = const VectorStats<A>*;
  const VectorStats<A>* stats;
  A* dweights;
  A* dbiases;
  Divisor length;
  int64_t inner;

  BALLAST_INLINE Lane open(int64_t line) const { return stats + length.divide(line).quotient * inner; }
  template <int N>
  BALLAST_INLINE void take(Lane own, Total& total, const VectorBatch<A, 2, N>& batch) const {
    Total part{0, 0};
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i >= batch.count) continue;
      const VectorStats<A> vector = own[batch.position(i)];
      part = this->merge(part, {batch.values[0][i] * vector.h(batch.values[1][i]), batch.values[0][i]});
    }
    total = this->merge(total, part);
  }
  BALLAST_INLINE void finish(int64_t line, Lane /*own*/, const Total& total) const {
    dweights[line] = total.first;
    dbiases[line] = total.second;
  }
};

template <class Exec>
void LayerNormForward::run() const {
  with_float_type(y.dtype(), [&]<class T>(T) {
    using A = Wide<T>;
    VectorPass<Exec>::run(problem.split,
                          LayerNormValues<T>{{{{read<T>(problem.x)}, write<T>(y)}},
                                             Vectors(problem.split),
                                             read<A>(problem.weight),
                                             read<A>(problem.bias),
                                             static_cast<VectorStats<A>*>(write_bytes(problem.stats)),
                                             A(problem.eps),
                                             problem.centred});
  });
}

template <class Exec>
void LayerNormBackward::run() const {
  with_float_type(dy.dtype(), [&]<class T>(T) {
    using A = Wide<T>;
    const AxisSplit& split = problem.split;
    const auto* stats = static_cast<const VectorStats<A>*>(read_bytes(problem.stats));
    const T* x = read<T>(problem.x);
    if (results.wants_parameters) {
      const bool rows = split.inner == 1;
      results.dweights = empty({rows ? 1 : split.outer, split.length}, problem.stats.options());
      results.dbiases = empty_like(results.dweights);
      VectorPass<Exec>::run(rows ? AxisSplit{1, split.outer, split.length}
                                 : AxisSplit{split.outer * split.length, split.inner, 1},
                            LayerNormParameterSums<T>{{{{read<T>(dy), x}}},
                                                      stats,
                                                      write<A>(results.dweights),
                                                      write<A>(results.dbiases),
                                                      Divisor(split.length),
                                                      split.inner});
    }
    if (!results.dx.defined()) return;
    VectorPass<Exec>::run(split, LayerNormInputGradient<T>{{{{read<T>(dy), x}, write<T>(results.dx)}},
                                                           read<A>(problem.weight),
                                                           stats,
                                                           1 / A(split.length),
                                                           problem.centred});
  });
}

}  // namespace ballast::detail
#endif
