#include <ballast/autograd/optim/sgd.h>
#include <ballast/core/backend/optimizer.h>
#include <ballast/core/detail/check.h>

namespace ballast {

using namespace detail;

SGD::SGD(const Tensors& parameters, const SGDOptions& options) : Optimizer("SGD") {
  add_group(parameters, options);
}

void SGD::add_group(const Tensors& parameters, const SGDOptions& options) {
  expect_fraction("SGD", "momentum", options.momentum);
  expect_at_least("SGD", "weight_decay", options.weight_decay, 0);
  expect(!options.nesterov || options.momentum > 0, "SGD", "expected momentum with nesterov, got 0");
  add(parameters, options.lr, options.schedule, options.momentum > 0 ? 1 : 0);
  options_.push_back(options);
}

void SGD::update(size_t index, const Group& group, const std::vector<size_t>& active) {
  const SGDOptions& options = options_[index];
  SgdStep step{{},
               {},
               {},
               {group.lr, group.factors, step_count()},
               options.momentum,
               options.weight_decay,
               options.nesterov};
  for (const size_t i : active) {
    step.weights.push_back(group.parameters[i]);
    step.gradients.push_back(group.parameters[i].grad());
    step.velocities.push_back(group.state[i].empty() ? Tensor() : group.state[i][0]);
  }
  backend<OptimizerBackend>(group.lr.device()).sgd(step);
}

}  // namespace ballast
