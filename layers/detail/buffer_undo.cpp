#include <ballast/autograd/compare.h>
#include <ballast/autograd/optim/detail/joint_step.h>
#include <ballast/core/detail/tensor_lists.h>
#include <ballast/core/no_grad.h>
#include <ballast/core/ops/copy_all.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/layers/batch_norm_base.h>
#include <ballast/layers/detail/buffer_undo.h>

#include <cmath>
#include <map>
#include <set>

namespace ballast::detail {

BufferUndo::BufferUndo(Module& module) : module_(&module), buffers_(module.named_buffers()) {
  std::set<const Module*> norms;  // a shared one is visited more than once
  module.for_each_module([&](const std::string&, Module& child) {
    const auto* norm = dynamic_cast<BatchNormBase*>(&child);
    if (norm != nullptr && norm->running_mean.defined()) norms.insert(norm);
  });
  handles_may_change_ = 3 * norms.size() != buffers_.size();
  for (const auto& [name, x] : buffers_) {
    at_step_.push_back(empty_like(x));
    at_pass_.push_back(empty_like(x));
  }
  versions_.resize(buffers_.size());
}

void BufferUndo::follow_module() {
  if (!handles_may_change_) return;
  const NamedTensors listed = module_->named_buffers();
  const std::map<std::string, Tensor> now(listed.begin(), listed.end());
  for (size_t i = 0; i < buffers_.size(); ++i) {
    auto& [name, x] = buffers_[i];
    const auto entry = now.find(name);
    if (entry == now.end() || entry->second.is(x) || entry->second.shape() != x.shape() ||
        entry->second.options() != x.options())
      continue;
    x = entry->second;
    versions_[i] = -1;
  }
}

void BufferUndo::begin_pass(bool first_of_step) {
  follow_module();
  for (size_t i = 0; i < buffers_.size(); ++i) {
    expect(buffers_[i].second.options() == at_step_[i].options(), "MixedPrecision",
           "the module has moved; make this after Module::to()");
    versions_[i] = impl(buffers_[i].second).storage->version();
  }
  first_pass_ = first_of_step;
  settled_ = buffers_.empty();
  if (!buffers_.empty())
    launch(at_step_[0].device(), CopyAllIf{first_pass_ ? at_step_ : at_pass_, without_names(buffers_)});
}

void BufferUndo::settle_pass() {
  if (std::exchange(settled_, true)) return;
  follow_module();
  Tensors changed, before, changed_floats, floats_before;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Tensor& x = buffers_[i].second;
    Storage& storage = *impl(x).storage;
    if (storage.version() == versions_[i] || storage.reader(impl(x).range()) ||
        x.options() != at_step_[i].options())
      continue;
    changed.push_back(x);
    before.push_back(first_pass_ ? at_step_[i] : at_pass_[i]);
    if (!is_floating(x.dtype())) continue;
    changed_floats.push_back(x);
    floats_before.push_back(before.back());
  }
  if (changed_floats.empty()) return;
  const NoGrad paused;
  const Tensor spoiled =
      (sum_of_squares(floats_before) < INFINITY) > (sum_of_squares(changed_floats) < INFINITY);
  launch(spoiled.device(), CopyAllIf{changed, before, spoiled.to(DType::Int32)});
}

void BufferUndo::end_step(const Tensor& skipped) {
  follow_module();
  settled_ = true;
  launch(skipped.device(), CopyAllIf{without_names(buffers_), at_step_, skipped});
}

}  // namespace ballast::detail
