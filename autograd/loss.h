#pragma once

#include <ballast/core/tensor.h>

namespace ballast {

/// What a loss returns: the mean or the sum over the samples, or one value for each.
enum class Reduction { Mean, Sum, None };

/// For cross_entropy(). The defaults are PyTorch's.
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

/// The squared difference of two tensors of one shape, in the wide_type() of `input`.
Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction = Reduction::Mean);

/// For angular_margin_loss(). `scale` turns the cosines into logits.
struct AngularMarginOptions {
  double scale = 30;
  double margin = 0.3;  ///< in radians, up to pi / 2
  CrossEntropyOptions loss{};
};

/// ArcFace (Deng, Guo, Xue and Zafeiriou, 2019): the cross-entropy of scaled cosines [N, C], with the angle
/// to each sample's own class widened by the margin. Its gradient stays finite at cosines of 1 and -1.
Tensor angular_margin_loss(const Tensor& cosines, const Tensor& labels,
                           const AngularMarginOptions& options = {});

}  // namespace ballast
