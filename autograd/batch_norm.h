#pragma once

#include <ballast/autograd/activations.h>
#include <ballast/core/communicator.h>

#include <memory>
#include <optional>

namespace ballast {

/// Which variance goes into running_var. Normalization itself always uses the biased one.
enum class RunningVariance { Unbiased, Biased };
/// What training does with one value per channel.
enum class SingleValue { Error, Allow };
/// What training on no values does to the running moments.
enum class EmptyBatch { Keep, NaN };
/// What each of K ranks or lockstep parts gets as its parameter gradients: those of its own values, or 1 / K
/// of the total. Either way they add up to the total.
enum class PartGradients { Local, Shared };

/// The defaults are PyTorch's.
struct BatchNormOptions {
  double eps = 1e-5;
  std::optional<double> momentum = 0.1;  ///< the weight of the new batch; none for the average of all batches
  bool affine = true;                    ///< whether there are a weight and a bias
  bool fixed_scale = false;              ///< the weight does not learn
  bool track_running_stats = true;       ///< if not, inference uses the batch's moments too
  RunningVariance running_variance = RunningVariance::Unbiased;
  SingleValue single_value = SingleValue::Error;
  EmptyBatch empty_batch = EmptyBatch::Keep;
  PartGradients part_gradients = PartGradients::Local;
  std::shared_ptr<Communicator> communicator{};  ///< its ranks' batches count as one in training

  /// Options that reproduce another system, given that system's own parameter.
  static BatchNormOptions caffe2(double momentum = 0.9);
  static BatchNormOptions tensorflow(double exponential_avg_factor = 1);
  static BatchNormOptions onnx(double momentum = 0.9);
};

/// Each is optional. The first four have shape [C] and the input's wide_type(); the counter is int64 [].
struct BatchNormTensors {
  Tensor weight{};
  Tensor bias{};
  Tensor running_mean{};
  Tensor running_var{};
  Tensor num_batches_tracked{};
};

/// The activations that batch normalization can apply in its own kernels.
enum class Activation { Identity, ReLU, LeakyReLU, ELU, SiLU };

/// What follows the normalization: activation(normalized + side).
struct Fusion {
  Activation activation = Activation::Identity;
  Tensor side{};                  ///< like the input; it does not enter the moments
  std::optional<double> slope{};  ///< of LeakyReLU (0.01) or ELU (1)
  Tensor slopes{};                ///< learned, [C], for LeakyReLU
  AtZero at_zero = AtZero::Negative;
};

/// Normalizes each channel of x [N, C, ...]. In training it uses the batch's moments and updates the running
/// ones. Otherwise it uses the running moments as constants, which gives the frozen gradient.
Tensor batch_norm(const Tensor& x, const BatchNormTensors& tensors, bool training,
                  const BatchNormOptions& options = {}, const Fusion& fusion = {});

/// The same for one batch given in parts, which share only their channels, type and device. It makes one
/// running update. Side inputs come in `sides`, one per part.
Tensors batch_norm(const Tensors& parts, const BatchNormTensors& tensors, bool training,
                   const BatchNormOptions& options = {}, const Fusion& fusion = {},
                   const Tensors& sides = {});

/// 1 / sqrt(variance + eps), which Caffe2 and TensorFlow call the inverse variance.
Tensor inverse_variance(const Tensor& variance, double eps);
/// The way back, floored at 0. Given a `count`, it also applies Bessel's factor for that many values, as
/// TensorFlow does. Small variances do not survive the trip, so use it only for interchange.
Tensor variance_from_inverse(const Tensor& inverse, double eps, std::optional<int64_t> count = {});

}  // namespace ballast
