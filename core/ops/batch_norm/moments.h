#pragma once

#include <ballast/core/ops/batch_norm/function.h>

// The first step of batch normalization: measuring, merging and concluding moments.
namespace ballast::detail {

// What to make of the moments once they are complete.
struct BnConclusion {
  Tensor stats;  // [2, C]: the mean and r = 1 / sqrt(variance + eps)
  double eps = 0;
  Tensor running_mean{};
  Tensor running_var{};
  Tensor batches{};  // int64 []
  double momentum = 0;
  bool cumulative = false;
  bool unbiased = false;
  bool nan_if_empty = false;
  bool refuse_single = false;  // one value per channel is a fault, and updates nothing
};

// Measures x, merged after the parts already in `moments` if `accumulate`. Concludes too, if asked.
struct BnMoments {
  Tensor moments, x;
  bool accumulate = false;
  const BnConclusion* conclusion = nullptr;
  bool per_map = false;  // see BnFunction

  template <class Exec>
  void run() const;
};

// Merges `parts`, float64 [K, 3, C], in order.
struct BnMerge {
  Tensor moments, parts;
  const BnConclusion* conclusion = nullptr;

  template <class Exec>
  void run() const;
};

struct BnStatsFromRunning {
  Tensor stats, mean, variance;
  double eps;

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/channel_op.h>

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
    // All reads come first, so that they wait for memory together.
    const int64_t earlier = batches != nullptr && (c == 0 || cumulative) ? *batches : 0;
    const A old_mean = running_mean != nullptr ? running_mean[c] : 0;
    const A old_var = running_mean != nullptr ? running_var[c] : 0;
    const bool empty = moments.count == 0;
    const double variance = moments.squares / moments.count;
    stats[c] = empty ? 0 : A(moments.mean);
    stats[channels + c] = empty ? 0 : inverse_deviation<A>(variance, eps);
    if (refuses(moments.count)) {
      faults->single_values = 1;
      return;
    }
    // In cumulative mode every channel reads the counter, so CountBatch advances it afterwards.
    if (c == 0 && batches != nullptr && !cumulative) *batches = earlier + 1;
    if (running_mean == nullptr || (empty && !nan_if_empty)) return;
    const double weight = cumulative ? 1 / static_cast<double>(earlier + 1) : momentum;
    const double bessel = unbiased && moments.count > 1 ? moments.count / (moments.count - 1) : 1;
    running_mean[c] = blend(old_mean, empty ? double{NAN} : moments.mean, weight);
    running_var[c] = blend(old_var, variance * bessel, weight);
  }

  // The ends of the range do not use the side that they drop, which may be NaN.
  BALLAST_INLINE static A blend(A running, double value, double weight) {
    return weight == 0 ? running : A(weight == 1 ? value : (1 - weight) * running + weight * value);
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

template <class Exec, class A>
void count_batch(const Conclude<A>& conclude, const Tensor& moments) {
  if (conclude.cumulative && conclude.batches != nullptr)
    Exec::for_each(1, CountBatch<A>{conclude, read<double>(moments)});
}

// One pass, yet centred: it sums the deviations from a pivot, which is one of the channel's own values.
template <class T>
struct MeasureMoments : ChannelOp<T, 1, 0, 2> {
  using A = Wide<T>;
  using Lane = A;
  static constexpr bool kFinishesPooled = true;
  int pooled = 1;  // channels, which then have one pivot
  int64_t channels, inner;
  Divisor per_batch;  // channels
  int64_t batch_gap;  // from the first row of one batch to that of the next
  double count;
  int64_t samples[3];  // offsets from a channel's start
  double* moments;
  bool accumulate;
  Conclude<A> conclude;

  MeasureMoments(const Tensor& x, const ChannelGeometry& geometry, const Tensor& results, bool more,
                 const Conclude<A>& conclusion)
      : ChannelOp<T, 1, 0, 2>{{read<T>(x)}},
        channels(geometry.batches * geometry.channels),
        inner(geometry.inner),
        per_batch(geometry.channels),
        batch_gap((geometry.outer - 1) * geometry.channels * inner),
        count(static_cast<double>(geometry.outer * inner)),
        moments(write<double>(results)),
        accumulate(more),
        conclude(conclusion) {
    // Irrational fractions, so that the samples do not share a place in their images.
    const double fractions[3] = {0.2360679775, 0.5772156649, 0.8284271247};
    for (int i = 0; i < 3; ++i) {
      const auto position = static_cast<int64_t>(count * fractions[i]);
      samples[i] = count > 0 ? position / inner * geometry.channels * inner + position % inner : 0;
    }
  }

  // The median of three, since an outlier as the pivot would cost digits.
  BALLAST_INLINE Lane open(int64_t c) const {
    if (count == 0) return 0;
    if (pooled > 1) c -= uint32_t(c) % uint32_t(pooled);
    const T* start = this->inputs[0] + c * inner + per_batch.quotient(uint32_t(c)) * batch_gap;
    return median_of(widen(start[samples[0]]), widen(start[samples[1]]), widen(start[samples[2]]));
  }

  BALLAST_INLINE static A share(Lane /*pivot*/) { return 1; }

  BALLAST_INLINE void step(Lane pivot, const A* in, A* /*out*/, A* sums) const {
    const A deviation = in[0] - pivot;
    sums[0] += deviation;
    sums[1] += deviation * deviation;
  }

  BALLAST_INLINE Moments moments_of(Lane pivot, const double* totals) const {
    if (count == 0) return {};
    const double offset = totals[0] / count;
    return {count, pivot + offset, greater(totals[1] - offset * totals[0], 0.0)};
  }

  BALLAST_INLINE void finish(int64_t c, Lane pivot, const double* totals) const {
    Moments result = moments_of(pivot, totals);
    if (accumulate) result = Moments::load(moments, channels, c).merged_with(result);
    result.store(moments, channels, c);
    conclude(result, channels, c);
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
    stats[channels + c] = inverse_deviation<A>(variance[c], eps);
  }
};

template <class Exec>
void BnMoments::run() const {
  with_float_type(x.dtype(), [&]<class T>(T) {
    const Conclude<Wide<T>> conclude(conclusion, Exec::faults());
    const ChannelGeometry geometry = per_map ? maps_of(x) : channels_of(x);
    Exec::channel_pass(geometry, MeasureMoments<T>(x, geometry, moments, accumulate, conclude));
    count_batch<Exec>(conclude, moments);
  });
}

template <class Exec>
void BnMerge::run() const {
  with_wide_type(conclusion != nullptr ? conclusion->stats.dtype() : DType::Float64, [&]<class A>(A) {
    const Conclude<A> conclude(conclusion, Exec::faults());
    const int64_t channels = moments.size(1);
    Exec::for_each(channels, MergeMoments<A>{write<double>(moments), read<double>(parts), parts.size(0),
                                             channels, conclude});
    count_batch<Exec>(conclude, moments);
  });
}

template <class Exec>
void BnStatsFromRunning::run() const {
  with_wide_type(stats.dtype(), [&]<class A>(A) {
    Exec::for_each(mean.numel(),
                   StatsFromRunning<A>{write<A>(stats), read<A>(mean), read<A>(variance), mean.numel(), eps});
  });
}

}  // namespace ballast::detail
#endif
