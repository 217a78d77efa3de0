#pragma once

#include <ballast/core/backend/backend.h>

namespace ballast::detail {

// A sample is one (outer, inner) position of the logits. Per-sample tensors have the wide type.
struct CrossEntropy {
  Tensor logits;
  AxisSplit split;
  Tensor labels;         // int64, per sample
  Tensor class_weights;  // optional, wide [classes]
  double smoothing = 0;
  int64_t ignored = 0;
  Tensor partition;  // [2, samples]: the largest logit, and the log of the sum of exp(logit - largest)
};

struct LossBackend {
  // Writes the partition, and each sample's loss and weight to terms[0] and terms[1].
  virtual void cross_entropy(const Tensor& terms, const CrossEntropy& problem) const = 0;
  // loss = totals[0] / totals[1], or 0 where no sample has weight.
  virtual void weighted_mean(const Tensor& loss, const Tensor& totals) const = 0;
  // `dloss` has one value, or one per sample. It is divided by totals[1] if `totals` is defined.
  virtual void cross_entropy_backward(const Tensor& dlogits, const Tensor& dloss, const Tensor& totals,
                                      const CrossEntropy& problem) const = 0;
  // Adds 1 to counts[label, prediction] for each sample. All three are int64.
  virtual void count_pairs(const Tensor& counts, const Tensor& labels, const Tensor& predictions,
                           int64_t ignored) const = 0;

  static const LossBackend& cpu();
  static const LossBackend& cuda();
};

}  // namespace ballast::detail
