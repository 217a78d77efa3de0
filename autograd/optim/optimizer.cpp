#include <ballast/autograd/optim/optimizer.h>
#include <ballast/core/backend/optimizer.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/tensor_impl.h>

#include <set>

namespace ballast {

using namespace detail;

void Optimizer::add(const Tensors& parameters, double lr, const Schedule& schedule, int buffers) {
  expect(!parameters.empty(), name_, "expected parameters, got none");
  expect_at_least(name_, "lr", lr, 0);
  std::set<const TensorImpl*> seen;
  for (const Group& group : groups_) {
    for (const Tensor& parameter : group.parameters) seen.insert(&impl(parameter));
  }
  Group group{parameters, {}, {}, {}};
  for (const Tensor& parameter : parameters) {
    expect_floating(name_, "parameter", parameter);
    const Device device = (step_.defined() ? step_ : parameters[0]).device();
    expect_matches(name_, "each parameter", parameter, parameter.shape(), wide_type(parameters[0].dtype()),
                   device);
    expect(seen.insert(&impl(parameter)).second, name_, "expected each parameter once, got a ",
           parameter.shape(), " tensor twice");
    group.state.emplace_back();
    for (int i = 0; i < buffers; ++i) group.state.back().push_back(zeros_like(parameter));
  }
  if (!step_.defined()) step_ = zeros({}, {DType::Int64, parameters[0].device()});
  group.lr = full({}, lr, {DType::Float64, step_.device()});
  group.factors = upload(schedule);
  groups_.push_back(std::move(group));
}

Tensor Optimizer::upload(const Schedule& schedule) const {
  return from_values({static_cast<int64_t>(schedule.factors().size())}, schedule.factors(),
                     {DType::Float64, step_.device()});
}

void Optimizer::step() {
  const std::string op = std::string(name_) + "::step";
  std::vector<std::vector<size_t>> active(groups_.size());
  bool any_gradient = false;
  bool any_learner = false;
  for (size_t g = 0; g < groups_.size(); ++g) {
    const Group& group = groups_[g];
    for (size_t i = 0; i < group.parameters.size(); ++i) {
      const Tensor& parameter = group.parameters[i];
      any_learner = any_learner || parameter.requires_grad();
      if (!parameter.grad().defined()) continue;
      expect_tensor(op, "a parameter", parameter);
      expect_unsaved(op, parameter);
      expect(parameter.device() == step_.device() && parameter.dtype() == group.parameters[0].dtype() &&
                 (group.state[i].empty() || group.state[i][0].options() == parameter.options()),
             op, "a parameter has changed its device, type or layout; make the optimizer after Module::to()");
      active[g].push_back(i);
      any_gradient = true;
    }
  }
  expect(any_gradient || !any_learner, op, "no parameter has a gradient; run Tape::backward() first");
  for (size_t g = 0; g < groups_.size(); ++g) {
    if (!active[g].empty()) update(g, groups_[g], active[g]);
  }
  backend<OptimizerBackend>(step_.device()).increment(step_);
}

void Optimizer::zero_grad() {
  for (const Group& group : groups_) {
    for (const Tensor& parameter : group.parameters) parameter.zero_grad();
  }
}

void Optimizer::reset() {
  step_.fill_(0);
  for (const Group& group : groups_) {
    for (const Tensors& buffers : group.state) {
      for (const Tensor& buffer : buffers) buffer.fill_(0);
    }
  }
}

void Optimizer::set_lr(double lr, size_t group) {
  expect_at_least(name_, "lr", lr, 0);
  expect(group < groups_.size(), name_, "expected one of the ", groups_.size(), " groups, got number ",
         group);
  groups_[group].lr.fill_(lr);
}

}  // namespace ballast
