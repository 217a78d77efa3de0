#pragma once

#include <ballast/autograd/batch_norm.h>

// The four steps of training batch normalization, for a program that exchanges statistics itself. They are
// not recorded: call them inside an op of your own. batch_norm() on parts runs the same kernels.
namespace ballast {

/// Step 1, per part. Moments are float64 [3, C]: the count, the mean and the sum of squared deviations.
Tensor batch_norm_moments(const Tensor& x);
/// The moments of the joined batch. Merge in one order everywhere, and all get the same bits.
Tensor merge_moments(const Tensors& parts);
/// The running update, to be made once per batch.
void update_running_moments(const Tensor& moments, const BatchNormTensors& tensors,
                            const BatchNormOptions& options = {});

/// Step 2, per part, with the merged moments. The weight and the bias are optional.
Tensor batch_norm_apply(const Tensor& x, const Tensor& moments, const Tensor& weight = {},
                        const Tensor& bias = {}, double eps = 1e-5);

/// Step 3, per part: float64 [2, C], the part's own gradients of the bias and of the weight.
Tensor batch_norm_backward_sums(const Tensor& dy, const Tensor& x, const Tensor& moments, double eps = 1e-5);

/// Step 4, per part, with `sums` added up over all parts: the part's dx.
Tensor batch_norm_backward_apply(const Tensor& dy, const Tensor& x, const Tensor& moments, const Tensor& sums,
                                 const Tensor& weight = {}, double eps = 1e-5);

/// Caffe2's form of the moments. It loses digits where the mean is far above the deviation.
struct ChannelStats {
  Tensor sums;     ///< [C], of x
  Tensor squares;  ///< [C], of x * x
  int64_t count;   ///< values per channel in all parts together
  int64_t num_batches = 1;
};

/// Those of one part, in float64.
ChannelStats channel_stats(const Tensor& x);
/// Those of two parts together.
ChannelStats operator+(const ChannelStats& a, const ChannelStats& b);
/// The same as moments, with the variance floored at 0.
Tensor moments_from_stats(const ChannelStats& stats);

/// The gradients of the weight and the bias, each [C].
struct AffineGradients {
  Tensor weight;
  Tensor bias;
};

/// What Caffe2 returns on each of `num_batches` parts, given step 3's total: an equal share, in float64.
AffineGradients shared_gradients(const Tensor& sums, int64_t num_batches);

}  // namespace ballast
