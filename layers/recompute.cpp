#include <ballast/autograd/detail/tape_state.h>
#include <ballast/autograd/recompute.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/tensor_lists.h>
#include <ballast/core/dist/detail/lockstep_group.h>
#include <ballast/layers/detail/modes.h>
#include <ballast/layers/detail/running_state.h>
#include <ballast/layers/recompute.h>

namespace ballast {

using namespace detail;

namespace {

using ModuleCall = Tensors (*)(Module&, const Tensors&);

Tensors recompute_module(Module& module, const Tensors& inputs, ModuleCall call) {
  if (TapeState::recording() == nullptr) return call(module, inputs);
  Tensors constants = module.parameters();
  bool hooked = false;
  module.for_each_module([&](const std::string&, Module& child) {
    hooked = hooked || child.has_hooks();
    const auto* norm = dynamic_cast<BatchNormBase*>(&child);
    if (norm != nullptr && !norm->updating())
      constants.insert(constants.end(), {norm->running_mean, norm->running_var});
  });
  const RunningState start(module);
  // A hook must see results of the caller's tape, and parts that take turns cannot each have their own
  // buffers.
  if (hooked || (start.has_buffers() && lockstep_group() != nullptr)) {
    return call(module, copies_of(inputs));
  }

  const auto run = [&module, call, start, modes = Modes(module),
                    repeat = std::make_shared<bool>(false)](const Tensors& copies) {
    if (!std::exchange(*repeat, true)) return call(module, copies);
    return Modes(module).kept_during([&] {
      modes.apply();
      return start.during([&] { return call(module, copies); });
    });
  };
  return recompute_many(run, inputs, constants);
}

}  // namespace

Tensor recompute(Module& module, const Tensor& x) {
  expect_tensor("recompute", "the input", x);
  return recompute_module(module, {x},
                          [](Module& inner, const Tensors& in) { return Tensors{inner(in[0])}; })[0];
}

Tensors recompute_many(Module& module, const Tensors& inputs) {
  return recompute_module(module, inputs, [](Module& inner, const Tensors& in) { return inner.call(in); });
}

Tensors Recompute::forward_many(const Tensors& inputs) {
  if (inputs.size() == 1 && typeid(*this) != typeid(Recompute)) return {forward(inputs[0])};
  return recompute_many(*module_, inputs);
}

}  // namespace ballast
