#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/detail/options.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/detail/check.h>
#include <ballast/layers/detail/shape_log.h>
#include <ballast/layers/spatial_bn.h>

namespace ballast {

using namespace detail;

BatchNormBase::BatchNormBase(const char* name, int64_t channels, BatchNormOptions options)
    : name_(name), channels_(channels), norm_(std::move(options)) {
  check_options(name, norm_);
  expect(channels >= 1, name, "expected 1 or more channels, got ", channels);
  if (norm_.affine) {
    weight = empty({channels}).requires_grad_(!norm_.fixed_scale);
    bias = empty({channels}).requires_grad_();
  }
  if (norm_.track_running_stats) {
    running_mean = empty({channels});
    running_var = empty({channels});
    num_batches_tracked = empty({}, {DType::Int64});
  }
  BatchNormBase::initialize();
}

void BatchNormBase::members(Members& list) {
  list.parameter("weight", weight);
  list.parameter("bias", bias);
  list.buffer("running_mean", running_mean);
  list.buffer("running_var", running_var);
  list.buffer("num_batches_tracked", num_batches_tracked);
}

void BatchNormBase::initialize() {
  if (weight.defined()) weight.fill_(1);
  if (bias.defined()) bias.fill_(0);
  reset_running_stats();
}

void BatchNormBase::reset_running_stats() {
  if (!norm_.track_running_stats) return;
  running_mean.fill_(0);
  running_var.fill_(1);
  num_batches_tracked.fill_(0);
}

void BatchNormBase::freeze(bool on) {
  expect(!on || norm_.track_running_stats, name_,
         "expected running moments to freeze, but track_running_stats is off");
  frozen_ = on;
}

void BatchNormBase::check_input(const Tensors& parts) const {
  for (const Tensor& x : parts) {
    expect(x.defined(), name_, "expected an input, got an undefined tensor");
    expect(x.rank() >= 2 && x.size(1) == channels_, name_, "expected an input [N, ", channels_,
           ", ...], got ", x.shape());
  }
}

Tensor SpatialBN::forward(const Tensor& x, const Fusion& fusion) {
  check_input({x});
  return ShapeLog::note(*this, batch_norm(x, *this, updating(), options(), fusion));
}

Tensors SpatialBN::forward(const Tensors& parts, const Fusion& fusion, const Tensors& sides) {
  check_input(parts);
  return batch_norm(parts, *this, updating(), options(), fusion, sides);
}

void freeze_batch_norm(Module& module, bool on) {
  module.for_each_module([=](const std::string&, Module& child) {
    auto* norm = dynamic_cast<BatchNormBase*>(&child);
    if (norm != nullptr && norm->running_mean.defined()) norm->freeze(on);
  });
}

void synchronize_batch_norm(Module& module, const std::shared_ptr<Communicator>& group) {
  module.for_each_module([&](const std::string&, Module& child) {
    if (auto* norm = dynamic_cast<BatchNormBase*>(&child)) norm->synchronize_with(group);
  });
}

Conv2d fold_batch_norm(const Conv2d& conv, const SpatialBN& norm) {
  constexpr const char* kOp = "fold_batch_norm";
  const Shape& shape = conv.weight.shape();
  expect(norm.running_mean.defined(), kOp, "expected running moments, but track_running_stats is off");
  expect_matches(kOp, "running_mean", norm.running_mean, {shape[0]}, conv.weight.dtype(),
                 conv.weight.device());
  const NoGrad paused;
  const auto exact = [](const Tensor& x) { return x.to(DType::Float64); };
  Tensor gain = inverse_variance(exact(norm.running_var), norm.options().eps);
  if (norm.weight.defined()) gain = gain * exact(norm.weight);
  Tensor bias =
      gain * (conv.bias.defined() ? exact(conv.bias) - exact(norm.running_mean) : -exact(norm.running_mean));
  if (norm.bias.defined()) bias = bias + exact(norm.bias);

  Conv2dOptions options = conv.options();
  options.bias = true;
  Conv2d folded(shape[1] * options.groups, shape[0], {shape[2], shape[3]}, options);
  folded.weight =
      (exact(conv.weight) * gain.reshape({-1, 1, 1, 1})).to(conv.weight.options()).requires_grad_();
  folded.bias = bias.to(conv.weight.dtype()).requires_grad_();
  return folded;
}

}  // namespace ballast
