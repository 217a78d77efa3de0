#pragma once

#include <ballast/core/backend/batch_norm.h>
#include <ballast/core/kernels/channel_op.h>

// The first step of batch normalization: measuring, merging and concluding moments.
namespace ballast::detail {

struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;  // the sum of squared deviations from the mean

  BALLAST_INLINE static Moments load(const double* rows, int64_t channels, int64_t c) {
    return {rows[c], rows[channels + c], rows[2 * channels + c]};
  }

  BALLAST_INLINE void store(double* rows, int64_t channels, int64_t c) const {
    rows[c] = count;
    rows[channels + c] = mean;
    rows[2 * channels + c] = squares;
  }

  // Chan, Golub and LeVeque's update, which never subtracts large squares.
  BALLAST_INLINE Moments merged_with(const Moments& next) const {
    if (count == 0 || next.count == 0) return count == 0 ? next : *this;
    const double total = count + next.count;
    const double gap = next.mean - mean;
    return {total, mean + gap * (next.count / total),
            squares + next.squares + gap * gap * (count * next.count / total)};
  }
};

// Turns a channel's complete moments into its statistics, and updates its running moments.
template <class A>
struct Conclude {
  A* stats = nullptr;  // null while more parts are to come
  A* running_mean = nullptr;
  A* running_var = nullptr;
  int64_t* batches = nullptr;
  Faults* faults = nullptr;
  double eps = 0, momentum = 0;
  bool cumulative = false, unbiased = false, nan_if_empty = false, refuse_single = false;

  Conclude(const BnConclusion* with, Faults* device_faults) {
    if (with == nullptr) return;
    stats = write<A>(with->stats);
    running_mean = write<A>(with->running_mean);
    running_var = write<A>(with->running_var);
    batches = write<int64_t>(with->batches);
    faults = device_faults;
    eps = with->eps;
    momentum = with->momentum;
    cumulative = with->cumulative;
    unbiased = with->unbiased;
    nan_if_empty = with->nan_if_empty;
    refuse_single = with->refuse_single;
  }

  BALLAST_INLINE bool refuses(double count) const { return refuse_single && count == 1; }

  BALLAST_INLINE void operator()(const Moments& moments, int64_t channels, int64_t c) const {
    if (stats == nullptr) return;
    const bool empty = moments.count == 0;
    const double variance = moments.squares / moments.count;
    stats[c] = empty ? 0 : A(moments.mean);
    stats[channels + c] = empty ? 0 : A(1 / std::sqrt(variance + eps));
    if (refuses(moments.count)) {
      faults->single_values = 1;
      return;
    }
    // In cumulative mode every channel reads the counter, so CountBatch advances it afterwards.
    if (c == 0 && batches != nullptr && !cumulative) ++*batches;
    if (running_mean == nullptr || (empty && !nan_if_empty)) return;
    const double weight = cumulative ? 1 / static_cast<double>(*batches + 1) : momentum;
    const double bessel = unbiased && moments.count > 1 ? moments.count / (moments.count - 1) : 1;
    blend(running_mean[c], empty ? double{NAN} : moments.mean, weight);
    blend(running_var[c], variance * bessel, weight);
  }

  // The ends of the range do not read the side that they drop, which may be NaN.
  BALLAST_INLINE static void blend(A& running, double value, double weight) {
    if (weight != 0) running = A(weight == 1 ? value : (1 - weight) * running + weight * value);
  }
};

template <class A>
struct CountBatch {
  Conclude<A> conclude;
  const double* moments;

  BALLAST_INLINE void operator()(int64_t /*only*/) const {
    if (!conclude.refuses(moments[0])) ++*conclude.batches;
  }
};

// One pass, yet centred: a lane sums deviations from a pivot of its own, and close() moves those sums, in
// double, to a pivot that the whole channel shares, so that lanes can simply be added.
template <class T>
struct MeasureMoments : ChannelOp<T, 1, 0, 2> {
  using A = Wide<T>;
  struct Lane {
    A pivot, sum, squares;
  };
  ChannelGeometry geometry;
  double* moments;
  bool accumulate;
  Conclude<A> conclude;

  BALLAST_INLINE double shared_pivot(int64_t c) const { return widen(this->inputs[0][c * geometry.inner]); }

  // The median of the lane's first value and two others, since an outlier as the pivot would cost digits.
  BALLAST_INLINE Lane open(int64_t c, int64_t offset) const {
    const auto sample = [&](int64_t eighths) {
      return widen(this->inputs[0][(geometry.outer * eighths / 8 * geometry.channels + c) * geometry.inner +
                                   geometry.inner * eighths / 8]);
    };
    const A own = widen(this->inputs[0][offset]);
    return {greater(lesser(own, sample(3)), lesser(greater(own, sample(3)), sample(5))), 0, 0};
  }
  BALLAST_INLINE void step(Lane& lane, const A* in, A* /*out*/, int64_t /*position*/) const {
    const A deviation = in[0] - lane.pivot;
    lane.sum += deviation;
    lane.squares += deviation * deviation;
  }

  BALLAST_INLINE void close(const Lane& lane, int64_t c, int64_t n, double* sums) const {
    const double shift = lane.pivot - shared_pivot(c);
    sums[0] = lane.sum + static_cast<double>(n) * shift;
    sums[1] = lane.squares + shift * (lane.sum + sums[0]);
  }

  BALLAST_INLINE void finish(int64_t c, const double* sums) const {
    Moments result{static_cast<double>(geometry.outer * geometry.inner)};
    if (result.count > 0) {
      const double offset = sums[0] / result.count;
      result.mean = shared_pivot(c) + offset;
      result.squares = greater(sums[1] - offset * sums[0], 0.0);
    }
    if (accumulate) result = Moments::load(moments, geometry.channels, c).merged_with(result);
    result.store(moments, geometry.channels, c);
    conclude(result, geometry.channels, c);
  }
};

template <class A>
struct MergeMoments {
  double* moments;
  const double* parts;
  int64_t count, channels;
  Conclude<A> conclude;

  BALLAST_INLINE void operator()(int64_t c) const {
    Moments result;
    for (int64_t j = 0; j < count; ++j)
      result = result.merged_with(Moments::load(parts + j * 3 * channels, channels, c));
    result.store(moments, channels, c);
    conclude(result, channels, c);
  }
};

template <class A>
struct StatsFromRunning {
  A* stats;
  const A* mean;
  const A* variance;
  int64_t channels;
  double eps;

  BALLAST_INLINE void operator()(int64_t c) const {
    stats[c] = mean[c];
    stats[channels + c] = A(1 / std::sqrt(variance[c] + eps));
  }
};

}  // namespace ballast::detail
