#pragma once

#include <ballast/autograd/batch_norm.h>
#include <ballast/layers/conv2d.h>
#include <ballast/layers/module.h>

namespace ballast {

/// The state and modes that SpatialBN and InPlaceABN share. Its tensors are weight, bias, running_mean,
/// running_var and num_batches_tracked; those that the options rule out are undefined.
class BatchNormBase : public Module, public BatchNormTensors {
 public:
  /// The size of the input's axis 1.
  int64_t channels() const { return channels_; }

  /// A frozen layer uses its running moments and leaves them alone, whatever train() says. Its weight and
  /// bias go on learning unless requires_grad_(false) stops them.
  void freeze(bool on = true);
  /// Whether freeze() is in force.
  bool frozen() const { return frozen_; }
  /// Whether the next call will be a training one.
  bool updating() const { return training() && !frozen_; }
  /// In training, takes the batches of all ranks of `group` as one. Null undoes it.
  void synchronize_with(std::shared_ptr<Communicator> group) { norm_.communicator = std::move(group); }
  /// Sets the running mean to 0, the variance to 1 and the counter to 0.
  void reset_running_stats();

 protected:
  /// `name` is for messages. It is not copied, so pass a literal.
  BatchNormBase(const char* name, int64_t channels, BatchNormOptions options);
  void members(Members& list) override;
  void initialize() override;
  /// Those in force, with the group of synchronize_with().
  const BatchNormOptions& norm_options() const { return norm_; }
  /// Checks the channels, which a layer without tensors could not do otherwise.
  void check_input(const Tensors& parts) const;

 private:
  const char* name_;
  int64_t channels_;
  BatchNormOptions norm_;
  bool frozen_ = false;
};

/// batch_norm() with its state, for input of any rank from 2.
class SpatialBN : public BatchNormBase {
 public:
  /// For input [N, channels, ...]. The weight starts at 1 and the bias at 0.
  explicit SpatialBN(int64_t channels, const BatchNormOptions& options = {})
      : BatchNormBase("SpatialBN", channels, options) {}

  Tensor forward(const Tensor& x) override { return forward(x, Fusion{}); }
  /// With a side input or an activation in the same kernels.
  Tensor forward(const Tensor& x, const Fusion& fusion);
  /// For one batch given in parts.
  Tensors forward(const Tensors& parts, const Fusion& fusion = {}, const Tensors& sides = {});
  /// Those in force, with the group of synchronize_with().
  const BatchNormOptions& options() const { return norm_options(); }
};

/// Freezes or thaws every SpatialBN and InPlaceABN in `module` that has running moments.
void freeze_batch_norm(Module& module, bool on = true);
/// Calls synchronize_with() on every SpatialBN and InPlaceABN in `module`.
void synchronize_batch_norm(Module& module, const std::shared_ptr<Communicator>& group);

/// One convolution that equals `conv` followed by `norm` in inference.
Conv2d fold_batch_norm(const Conv2d& conv, const SpatialBN& norm);

}  // namespace ballast
