#pragma once

#include <ballast/core/backend/indexing.h>
#include <ballast/core/kernels/kernel.h>
#include <ballast/core/kernels/vectors.h>

namespace ballast::detail {

template <class T>
struct Gather {
  T* y;
  const T* x;
  const int64_t* index;
  Divisor inner, picks;
  int64_t length;
  Faults* faults;

  BALLAST_INLINE void operator()(int64_t i) const {
    const auto [line, within] = inner.divide(i);
    const bool valid = index[i] >= 0 && index[i] < length;
    if (!valid) note_out_of_range(&faults->indices, index[i], length);
    y[i] = valid ? x[(picks.divide(line).quotient * length + index[i]) * inner.value() + within] : T{};
  }
};

// One thread takes a whole vector, so repeated indices add up in a fixed order without atomics.
template <class T>
struct ScatterAdd {
  Wide<T>* total;
  const T* values;
  const int64_t* index;
  Vectors to, from;

  BALLAST_INLINE void operator()(int64_t vector) const {
    for (int64_t i = 0; i < from.length; ++i) {
      const int64_t source = from.at(vector, i);
      if (index[source] >= 0 && index[source] < to.length)
        total[to.at(vector, index[source])] += widen(values[source]);
    }
  }
};

// Forward if `dy` is null. Backward works from x again, because a half-precision output has lost small
// values.
template <class T>
struct Softmax {
  using A = Wide<T>;
  T* result;
  const T* x;
  const T* dy;
  Vectors vectors;
  bool logarithm;

  template <class Team>
  BALLAST_INLINE void operator()(int64_t vector, const Team& team) const {
    const int64_t step = vectors.inner.value();
    const int64_t first = vectors.at(vector, team.rank);
    const int64_t end = vectors.at(vector, vectors.length);
    A largest = -INFINITY;
    for (int64_t i = first; i < end; i += team.size * step) largest = greater(largest, widen(x[i]));
    largest = team.reduce(largest, Greater{});
    A total = 0;
    A projection = 0;
    for (int64_t i = first; i < end; i += team.size * step) {
      const A weight = std::exp(widen(x[i]) - largest);
      total += weight;
      if (dy != nullptr) projection += widen(dy[i]) * (logarithm ? 1 : weight);
    }
    total = team.reduce(total, Plus{});
    projection = team.reduce(projection, Plus{});
    const A log_total = std::log(total);
    for (int64_t i = first; i < end; i += team.size * step) {
      const A p = std::exp(widen(x[i]) - largest) / total;
      if (dy == nullptr) {
        result[i] = convert<T>(logarithm ? widen(x[i]) - largest - log_total : p);
      } else {
        result[i] =
            convert<T>(logarithm ? widen(dy[i]) - p * projection : p * (widen(dy[i]) - projection / total));
      }
    }
  }
};

template <class Exec>
struct IndexingKernels final : IndexingBackend {
  void gather(const Tensor& y, const Tensor& x, const Tensor& index, int axis) const override {
    with_any_type(x.dtype(), [&]<class T>(T) {
      Exec::for_each(y.numel(), Gather<T>{write<T>(y), read<T>(x), read<int64_t>(index),
                                          Divisor(split_at(y, axis).inner), Divisor(y.size(axis)),
                                          x.size(axis), Exec::faults()});
    });
  }

  void scatter_add(const Tensor& total, const Tensor& values, const Tensor& index, int axis) const override {
    with_float_type(values.dtype(), [&]<class T>(T) {
      const Vectors from(values, axis);
      Exec::for_each(
          from.count,
          ScatterAdd<T>{write<Wide<T>>(total), read<T>(values), read<int64_t>(index), {total, axis}, from});
    });
  }

  void softmax(const Tensor& y, const Tensor& x, int axis, bool logarithm) const override {
    softmax_backward(y, {}, x, axis, logarithm);
  }

  void softmax_backward(const Tensor& dx, const Tensor& dy, const Tensor& x, int axis,
                        bool logarithm) const override {
    with_float_type(x.dtype(), [&]<class T>(T) {
      const Vectors vectors(x, axis);
      Exec::for_each_team(vectors.count, vectors.adjacent(),
                          Softmax<T>{write<T>(dx), read<T>(x), read<T>(dy), vectors, logarithm});
    });
  }
};

}  // namespace ballast::detail
