#pragma once

#include <ballast/core/tensor.h>

namespace ballast {

/// What a loss returns: the mean or the sum over the samples, or one value for each.
enum class Reduction { Mean, Sum, None };

struct CrossEntropyOptions {
  Reduction reduction = Reduction::Mean;
  double label_smoothing = 0;
  Tensor weight{};              ///< per class; the mean then divides by the weights of the labels
  int64_t ignore_index = -100;  ///< samples with this label count for nothing
};

/// The cross-entropy of logits [N, C, ...] against integer labels [N, ...], in the logits' wide_type(). The
/// mean over no samples is 0. A label out of range throws: at once on the CPU, at the next synchronization on
/// a GPU.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options = {});

}  // namespace ballast
