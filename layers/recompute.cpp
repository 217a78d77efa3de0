#include <ballast/autograd/recompute.h>
#include <ballast/layers/recompute.h>
#include <ballast/layers/spatial_bn.h>

namespace ballast {

namespace {

struct Mode {
  Module* module;
  BatchNormBase* norm;  // the same, or null
  bool training;
  bool frozen;
};

std::vector<Mode> modes_of(Module& root) {
  std::vector<Mode> modes;
  root.for_each_module([&](const std::string&, Module& module) {
    auto* norm = dynamic_cast<BatchNormBase*>(&module);
    modes.push_back({&module, norm, module.training(), norm != nullptr && norm->frozen()});
  });
  return modes;
}

// Parents come first, so what they pass down is corrected in turn.
void set_modes(const std::vector<Mode>& modes) {
  for (const Mode& mode : modes) {
    if (mode.module->training() != mode.training) mode.module->train(mode.training);
    if (mode.norm != nullptr) mode.norm->freeze(mode.frozen);
  }
}

}  // namespace

Tensor recompute(Module& module, const Tensor& x) {
  const std::vector<Mode> modes = modes_of(module);
  Tensors constants = module.parameters();
  for (const Mode& mode : modes) {
    if (mode.norm == nullptr || mode.norm->updating()) continue;
    constants.insert(constants.end(), {mode.norm->running_mean, mode.norm->running_var});
  }
  const auto run = [&module, modes](const Tensor& input) {
    const std::vector<Mode> present = modes_of(module);
    set_modes(modes);
    try {
      Tensor y = module(input);
      set_modes(present);
      return y;
    } catch (...) {
      set_modes(present);
      throw;
    }
  };
  return recompute(run, x, constants);
}

}  // namespace ballast
