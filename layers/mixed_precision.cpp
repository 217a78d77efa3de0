#include <ballast/autograd/detail/tape_state.h>
#include <ballast/autograd/optim/detail/joint_step.h>
#include <ballast/core/backend/backend.h>
#include <ballast/core/backend/gradients.h>
#include <ballast/core/detail/check.h>
#include <ballast/layers/mixed_precision.h>

#include <cmath>

namespace ballast {

using namespace detail;

constexpr const char* kMixedPrecision = "MixedPrecision";

MixedPrecision::MixedPrecision(Module& module, DType dtype, const LossScalerOptions& options)
    : module_(&module), dtype_(dtype) {
  expect(is_floating(dtype), kMixedPrecision, "expected a floating-point type, got ", dtype);
  const Tensors parameters = module.parameters();
  expect(!parameters.empty(), kMixedPrecision, "expected a module with parameters, got none");
  const Device device = parameters[0].device();
  for (const auto& [name, x] : module.state())
    expect_matches(kMixedPrecision, name, x, x.shape(), is_floating(x.dtype()) ? wide_type(dtype) : x.dtype(),
                   device);
  if (dtype != DType::Float16) return;
  scaler_.emplace(device, options);
  for (const auto& [name, x] : module.named_buffers()) {
    buffers_.push_back(x);
    before_.push_back(empty_like(x));
  }
}

Tensor MixedPrecision::operator()(const Tensor& x) {
  expect_tensor(kMixedPrecision, "the input", x);
  if (scaler_ && !in_step_ && TapeState::recording() != nullptr) {
    for (size_t i = 0; i < buffers_.size(); ++i)
      expect(buffers_[i].options() == before_[i].options(), kMixedPrecision,
             "the module has moved; make this after Module::to()");
    if (!buffers_.empty()) backend<GradientBackend>(buffers_[0].device()).copy_if(before_, buffers_, {});
    in_step_ = true;
  }
  return (*module_)(is_floating(x.dtype()) ? x.to(dtype_) : x);
}

void MixedPrecision::step(const Optimizers& optimizers, double max_norm) {
  if (scaler_) {
    expect(in_step_, kMixedPrecision,
           "expected the forward pass to go through this object, so that a skipped step can be undone");
    const Tensor skipped = scaler_->step(optimizers, max_norm);
    backend<GradientBackend>(skipped.device()).copy_if(buffers_, before_, skipped);
    in_step_ = false;
  } else {
    const JointStep joint(kMixedPrecision, optimizers);
    if (max_norm != INFINITY) clip_grad_norm_(joint.parameters(), max_norm);
    joint.take();
  }
  for (Optimizer& optimizer : optimizers) optimizer.zero_grad();
}

}  // namespace ballast
