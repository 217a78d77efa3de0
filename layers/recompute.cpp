#include <ballast/autograd/recompute.h>
#include <ballast/layers/detail/modes.h>
#include <ballast/layers/recompute.h>

namespace ballast {

Tensor recompute(Module& module, const Tensor& x) {
  Tensors constants = module.parameters();
  module.for_each_module([&](const std::string&, Module& child) {
    const auto* norm = dynamic_cast<BatchNormBase*>(&child);
    if (norm != nullptr && !norm->updating())
      constants.insert(constants.end(), {norm->running_mean, norm->running_var});
  });
  const auto run = [&module, modes = detail::Modes(module)](const Tensor& input) {
    return detail::Modes(module).kept_during([&] {
      modes.apply();
      return module(input);
    });
  };
  return recompute(run, x, constants);
}

}  // namespace ballast
