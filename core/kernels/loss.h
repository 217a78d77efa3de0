#pragma once

#include <ballast/core/backend/loss.h>
#include <ballast/core/kernels/kernel.h>
#include <ballast/core/kernels/vectors.h>

namespace ballast::detail {

// With t[c] the share of class c in a sample's target times its weight, the loss is -sum(t[c] * log p[c]) and
// its gradient is p[c] * sum(t) - t[c].
template <class T>
struct Targets {
  using A = Wide<T>;
  const T* logits;
  const int64_t* labels;
  const A* class_weights;
  int64_t classes, samples, ignored;
  Vectors vectors;
  A smoothing;

  explicit Targets(const CrossEntropy& problem)
      : logits(read<T>(problem.logits)),
        labels(read<int64_t>(problem.labels)),
        class_weights(read<A>(problem.class_weights)),
        classes(problem.split.length),
        samples(problem.labels.numel()),
        ignored(problem.ignored),
        vectors(problem.split),
        smoothing(A(problem.smoothing)) {}

  BALLAST_INLINE bool counts(int64_t label) const {
    return label != ignored && label >= 0 && label < classes;
  }
  BALLAST_INLINE A weight(int64_t c) const { return class_weights != nullptr ? class_weights[c] : 1; }
  BALLAST_INLINE A target(int64_t c, int64_t label) const {
    return weight(c) * ((c == label ? 1 - smoothing : 0) + smoothing / A(classes));
  }
};

template <class T>
struct CrossEntropyForward : Targets<T> {
  using A = Wide<T>;
  A* terms;
  A* partition;
  Faults* faults;

  template <class Team>
  BALLAST_INLINE void operator()(int64_t sample, const Team& team) const {
    const T* x = this->logits + this->vectors.at(sample, 0);
    const int64_t step = this->vectors.inner.value();
    const int64_t label = this->labels[sample];
    A largest = -INFINITY;
    for (int64_t c = team.rank; c < this->classes; c += team.size)
      largest = greater(largest, widen(x[c * step]));
    largest = team.reduce(largest, Greater{});
    A total = 0;
    for (int64_t c = team.rank; c < this->classes; c += team.size)
      total += std::exp(widen(x[c * step]) - largest);
    const A log_total = std::log(team.reduce(total, Plus{}));
    A loss = 0;
    for (int64_t c = team.rank; c < this->classes; c += team.size) {
      const A target = this->target(c, label);
      if (target != 0) loss += target * (log_total - (widen(x[c * step]) - largest));  // a logit may be -inf
    }
    loss = team.reduce(loss, Plus{});
    if (team.rank != 0) return;
    const bool counts = this->counts(label);
    if (!counts && label != this->ignored) note_out_of_range(&faults->labels, label, this->classes);
    partition[sample] = largest;
    partition[this->samples + sample] = log_total;
    terms[sample] = counts ? loss : 0;
    terms[this->samples + sample] = counts ? this->weight(label) : 0;
  }
};

template <class T>
struct CrossEntropyBackward : Targets<T> {
  using A = Wide<T>;
  T* dlogits;
  const A* partition;
  const A* dloss;
  bool dloss_per_sample;
  const A* totals;

  template <class Team>
  BALLAST_INLINE void operator()(int64_t sample, const Team& team) const {
    const int64_t start = this->vectors.at(sample, 0);
    const int64_t label = this->labels[sample];
    A mass = 0;
    for (int64_t c = team.rank; c < this->classes; c += team.size) mass += this->target(c, label);
    mass = team.reduce(mass, Plus{});
    A scale = dloss[dloss_per_sample ? sample : 0];
    if (totals != nullptr) scale = totals[1] != 0 ? scale / totals[1] : 0;
    for (int64_t c = team.rank; c < this->classes; c += team.size) {
      const int64_t offset = start + c * this->vectors.inner.value();
      const A p =
          std::exp(widen(this->logits[offset]) - partition[sample] - partition[this->samples + sample]);
      dlogits[offset] = convert<T>(this->counts(label) ? scale * (p * mass - this->target(c, label)) : A{0});
    }
  }
};

template <class A>
struct WeightedMean {
  A* loss;
  const A* totals;

  BALLAST_INLINE void operator()(int64_t /*only*/) const {
    *loss = totals[1] != 0 ? totals[0] / totals[1] : 0;
  }
};

struct CountPairs {
  int64_t* counts;
  const int64_t* labels;
  const int64_t* predictions;
  int64_t classes, ignored;
  Faults* faults;

  BALLAST_INLINE void operator()(int64_t sample) const {
    const int64_t label = labels[sample];
    if (label == ignored) return;
    if (label < 0 || label >= classes) return note_out_of_range(&faults->labels, label, classes);
    atomic_add(counts + label * classes + predictions[sample], 1);
  }
};

template <class Exec>
struct LossKernels final : LossBackend {
  void cross_entropy(const Tensor& terms, const CrossEntropy& problem) const override {
    with_float_type(problem.logits.dtype(), [&]<class T>(T) {
      using A = Wide<T>;
      over_samples(CrossEntropyForward<T>{Targets<T>(problem), write<A>(terms), write<A>(problem.partition),
                                          Exec::faults()});
    });
  }

  void weighted_mean(const Tensor& loss, const Tensor& totals) const override {
    with_wide_type(loss.dtype(), [&]<class A>(A) {
      Exec::for_each(1, WeightedMean<A>{write<A>(loss), read<A>(totals)});
    });
  }

  void cross_entropy_backward(const Tensor& dlogits, const Tensor& dloss, const Tensor& totals,
                              const CrossEntropy& problem) const override {
    with_float_type(dlogits.dtype(), [&]<class T>(T) {
      using A = Wide<T>;
      over_samples(CrossEntropyBackward<T>{Targets<T>(problem), write<T>(dlogits), read<A>(problem.partition),
                                           read<A>(dloss), dloss.rank() > 0, read<A>(totals)});
    });
  }

  void count_pairs(const Tensor& counts, const Tensor& labels, const Tensor& predictions,
                   int64_t ignored) const override {
    Exec::for_each(labels.numel(),
                   CountPairs{write<int64_t>(counts), read<int64_t>(labels), read<int64_t>(predictions),
                              counts.size(0), ignored, Exec::faults()});
  }

  template <class F>
  static void over_samples(const F& f) {
    Exec::for_each_team(f.vectors.count, f.vectors.adjacent(), f);
  }
};

}  // namespace ballast::detail
