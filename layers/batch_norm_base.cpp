#include <ballast/autograd/detail/options.h>
#include <ballast/core/detail/check.h>
#include <ballast/layers/batch_norm_base.h>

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

}  // namespace ballast
