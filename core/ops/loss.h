#pragma once

#include <ballast/core/ops/launch.h>

namespace ballast::detail {

// A sample is one (outer, inner) position of the logits. Per-sample tensors have the wide type.
struct CrossEntropy {
  Tensor logits;
  AxisSplit split;
  Tensor labels;         // int64, per sample
  Tensor class_weights;  // optional, wide [classes]
  double smoothing = 0;
  int64_t ignored = 0;
  // [3, samples]: the largest logit, the log of the sum of exp(logit - largest), and p[label] - 1
  Tensor partition;
  Tensor weight_sum;  // of the class weights, if there is smoothing too
};

// Writes the partition, and each sample's loss and weight to terms[0] and terms[1].
struct CrossEntropyForward {
  Tensor terms;
  CrossEntropy problem;

  template <class Exec>
  void run() const;
};

// loss = totals[0] / totals[1], or 0 where no sample has weight.
struct WeightedMean {
  Tensor loss, totals;

  template <class Exec>
  void run() const;
};

// `dloss` has one value, or one per sample. It is divided by totals[1] if `totals` is defined.
struct CrossEntropyBackward {
  Tensor dlogits, dloss, totals;
  CrossEntropy problem;

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/partition.h>
#include <ballast/core/kernels/vector_pass.h>

namespace ballast::detail {

// With t[c] the share of class c in a sample's target times its weight, the loss is -sum(t[c] * log p[c]) and
// its gradient is p[c] * sum(t) - t[c].
template <class A>
struct Targets {
  const int64_t* labels;
  const A* class_weights;
  const A* weight_sum;
  int64_t classes, samples, ignored;
  A own_share;     // that the label has beyond
  A common_share;  // that of every class

  explicit Targets(const CrossEntropy& problem)
      : labels(read<int64_t>(problem.labels)),
        class_weights(read<A>(problem.class_weights)),
        weight_sum(read<A>(problem.weight_sum)),
        classes(problem.split.length),
        samples(problem.labels.numel()),
        ignored(problem.ignored),
        own_share(A(1 - problem.smoothing)),
        common_share(A(problem.smoothing / double(classes))) {}

  BALLAST_INLINE bool counts(int64_t label) const {
    return label != ignored && label >= 0 && label < classes;
  }
  BALLAST_INLINE A weight(int64_t c) const { return class_weights != nullptr ? class_weights[c] : 1; }
  BALLAST_INLINE A common_mass() const {
    return common_share * (weight_sum != nullptr ? *weight_sum : A(classes));
  }
};

template <class T>
struct LogitTotals {
  Partition<Wide<T>> partition;
  // With smoothing: the sums of the classes' common targets, and of target * (the largest logit - logit). No
  // term is negative, so nothing cancels, however large the logits are.
  Wide<T> mass, gaps;

  BALLAST_INLINE Wide<T> gaps_from(Wide<T> largest) const {
    return mass != 0 ? gaps + mass * (largest - partition.largest) : gaps;
  }
};

template <class T>
struct SampleLoss : VectorOp<T, 1, LogitTotals<T>, false> {
  using A = Wide<T>;
  using Total = LogitTotals<T>;
  struct Lane {
    int64_t label;
    A logit;  // of the label
  };
  Targets<A> targets;
  Vectors vectors;
  A* terms;
  A* partition;
  Faults* faults;

  BALLAST_INLINE Lane open(int64_t sample) const {
    const int64_t label = targets.labels[sample];
    return {label, targets.counts(label) ? widen(this->inputs[0][vectors.at(sample, label)]) : 0};
  }
  BALLAST_INLINE Total start() const { return {Partition<A>::none(), 0, 0}; }
  template <int N>
  BALLAST_INLINE void take(const Lane& /*lane*/, Total& total, const VectorBatch<A, 1, N>& batch) const {
    const Total before = total;
    total.partition.add(batch.values[0]);
    if (targets.common_share == 0) return;
    const A largest = total.partition.largest;
    A mass = 0, gaps = 0;
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i) {
      const A target = i < batch.count ? targets.common_share * targets.weight(batch.position(i)) : 0;
      mass += target;
      if (target != 0) gaps += target * (largest - batch.values[0][i]);  // a logit may be -inf
    }
    total.mass += mass;
    total.gaps = before.gaps_from(largest) + gaps;
  }
  BALLAST_INLINE Total merge(const Total& a, const Total& b) const {
    const Partition<A> both = a.partition.merged(b.partition);
    return {both, a.mass + b.mass, a.gaps_from(both.largest) + b.gaps_from(both.largest)};
  }
  BALLAST_INLINE void finish(int64_t sample, const Lane& lane, const Total& total) const {
    const A largest = total.partition.largest;
    const A log_sum = total.partition.log_sum();
    const bool counts = targets.counts(lane.label);
    if (!counts && lane.label != targets.ignored)
      note_out_of_range(&faults->labels, lane.label, targets.classes);
    const A weight = counts ? targets.weight(lane.label) : 0;
    const A own = weight * targets.own_share;
    A loss = own != 0 ? own * (log_sum - (lane.logit - largest)) : 0;
    if (counts && targets.common_share != 0) loss += targets.common_mass() * log_sum + total.gaps;
    partition[sample] = largest;
    partition[targets.samples + sample] = log_sum;
    partition[2 * targets.samples + sample] = elementary::expm1(lane.logit - largest - log_sum);
    terms[sample] = loss;
    terms[targets.samples + sample] = weight;
  }
};

template <class T>
struct SampleGradient : VectorOp<T, 1, Nothing, true> {
  using A = Wide<T>;
  // Each of the targets is times the gradient of the sample's loss.
  struct Lane {
    int64_t label;  // negative if the sample does not count
    A largest, log_sum, common, mass;
    A at_label;  // p * mass - own, without the cancellation where p is near 1
  };
  Targets<A> targets;
  const A* partition;
  const A* dloss;
  bool dloss_per_sample;
  const A* totals;

  BALLAST_INLINE Lane open(int64_t sample) const {
    const int64_t label = targets.labels[sample];
    const A largest = partition[sample];
    const A log_sum = partition[targets.samples + sample];
    A scale = dloss[dloss_per_sample ? sample : 0];
    if (totals != nullptr) scale = totals[1] != 0 ? scale / totals[1] : 0;
    const bool counts = targets.counts(label);
    const A own = counts ? scale * targets.own_share * targets.weight(label) : 0;
    const A spread = scale * targets.common_mass();
    return {counts ? label : -1,
            largest,
            log_sum,
            scale * targets.common_share,
            own + spread,
            partition[2 * targets.samples + sample] * (own + spread) + spread};
  }
  template <int N>
  BALLAST_INLINE void map(const Lane& lane, const VectorBatch<A, 1, N>& batch, A (&dlogits)[N]) const {
    const int64_t ahead = lane.label - batch.first;
    const int place = ahead >= 0 && ahead < N * batch.step ? int(ahead) : -1;
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i) {
      const A p = exp_for<T>(batch.values[0][i] - lane.largest - lane.log_sum);
      dlogits[i] = lane.label < 0 ? 0 : i * batch.step == place ? lane.at_label : p * lane.mass;
    }
    if (targets.common_share == 0 || lane.label < 0) return;
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < batch.count) dlogits[i] -= lane.common * targets.weight(batch.position(i));
    }
  }
};

template <class A>
struct DivideTotals {
  A* loss;
  const A* totals;

  BALLAST_INLINE void operator()(int64_t /*only*/) const {
    *loss = totals[1] != 0 ? totals[0] / totals[1] : 0;
  }
};

template <class Exec>
void CrossEntropyForward::run() const {
  with_float_type(problem.logits.dtype(), [&]<class T>(T) {
    using A = Wide<T>;
    VectorPass<Exec>::run(problem.split, SampleLoss<T>{{{read<T>(problem.logits)}, nullptr, -A(INFINITY)},
                                                       Targets<A>(problem),
                                                       Vectors(problem.split),
                                                       write<A>(terms),
                                                       write<A>(problem.partition),
                                                       Exec::faults()});
  });
}

template <class Exec>
void WeightedMean::run() const {
  with_wide_type(loss.dtype(), [&]<class A>(A) {
    Exec::for_each(1, DivideTotals<A>{write<A>(loss), read<A>(totals)});
  });
}

template <class Exec>
void CrossEntropyBackward::run() const {
  with_float_type(dlogits.dtype(), [&]<class T>(T) {
    using A = Wide<T>;
    VectorPass<Exec>::run(problem.split, SampleGradient<T>{{{read<T>(problem.logits)}, write<T>(dlogits)},
                                                           Targets<A>(problem),
                                                           read<A>(problem.partition),
                                                           read<A>(dloss),
                                                           dloss.rank() > 0,
                                                           read<A>(totals)});
  });
}

}  // namespace ballast::detail
#endif
