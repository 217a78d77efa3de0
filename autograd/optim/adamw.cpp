#include <ballast/autograd/optim/adamw.h>
#include <ballast/core/backend/backend.h>
#include <ballast/core/backend/optimizer.h>
#include <ballast/core/detail/check.h>

namespace ballast {

using namespace detail;

AdamW::AdamW(const Tensors& parameters, const AdamWOptions& options) : Optimizer("AdamW") {
  add_group(parameters, options);
}

void AdamW::add_group(const Tensors& parameters, const AdamWOptions& options) {
  for (const double beta : options.betas)
    expect(beta >= 0 && beta < 1, "AdamW", "expected betas in [0, 1), got ", beta);
  expect(options.eps > 0, "AdamW", "expected an eps above 0, got ", options.eps);
  add(parameters, {options.lr, options.weight_decay, options.betas[0], options.betas[1], options.eps},
      options.schedule, {"exp_avg", "exp_avg_sq"}, true);
}

void AdamW::update(const Group& group, const std::vector<size_t>& active, const Tensor& skip) {
  std::array<Tensors, 5> columns;
  for (const size_t i : active) {
    columns[0].push_back(group.parameters[i]);
    columns[1].push_back(group.parameters[i].grad());
    for (size_t k = 0; k < 3; ++k) columns.at(2 + k).push_back(group.state[i][k].second);
  }
  const auto& kernels = backend<OptimizerBackend>(group.settings.device());
  kernels.adamw(columns, {group.settings, group.factors, step_count(), skip});
  kernels.count_step(columns[4], skip);
}

}  // namespace ballast
