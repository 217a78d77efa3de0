#include <ballast/autograd/detail/bn_call.h>
#include <ballast/core/backend/runtime.h>

namespace ballast::detail {

Tensors BnNode::operator()(const Backward& context) const {
  const Tensor& stats = context.saved(kStats);
  const auto& kernels = backend<BatchNormBackend>(stats.device());
  Tensors gradients(kFirstPart + (has_sides ? 2 : 1) * parts);
  for (const Input parameter : {kWeight, kBias, kSlopes}) {
    if (context.needs(parameter)) gradients[parameter] = empty({stats.size(1)}, stats.options());
  }
  BnSums sums{empty({3, stats.size(1)}, {DType::Float64, stats.device()}), false, gradients[kWeight],
              gradients[kBias], gradients[kSlopes]};
  std::vector<BnBackward> problems;

  for (size_t i = 0; i < parts; ++i) {
    const size_t saved = kFirstOfParts + 3 * i;
    BnBackward& problem = problems.emplace_back(
        BnBackward{function, context.grad(i), context.saved(saved), context.saved(saved + 1), invert});
    problem.function.weight = context.saved(kWeight);
    problem.function.bias = context.saved(kBias);
    problem.function.slopes = context.saved(kSlopes);
    problem.function.stats = stats;
    problem.function.slots = context.saved(kSlots);
    problem.function.spare = context.saved(saved + 2);

    // The side's gradient is the one behind the activation. Without an activation that is dout itself.
    Tensor dside;
    if (has_sides && context.needs(kFirstPart + parts + i)) {
      dside = gradients[kFirstPart + parts + i] =
          problem.out.defined() ? context.grad_buffer(i) : problem.dout;
    }
    Tensor& dx = gradients[kFirstPart + i];
    if (context.needs(kFirstPart + i)) dx = dside.defined() ? empty_like(dside) : context.grad_buffer(i);
    sums.accumulate = i > 0;
    sums.dside = problem.out.defined() ? dside : Tensor();
    sums.frozen_dx = batch_moments ? Tensor() : dx;
    kernels.backward_sums(sums, problem);
    if (sums.dside.defined()) {  // the second pass can start from it, and need not read the output
      problem.dout = dside;
      problem.out = {};
      problem.function.slope = 1;
    }
  }
  report_host_faults(stats.device());
  if (!batch_moments) return gradients;

  double replicas = 1;
  for (Communicator* group : groups.all()) {
    group->all_reduce(sums.sums);
    replicas *= group->size();
  }
  if (shared_gradients) kernels.parameter_gradients(sums, problems[0].function, 1 / replicas);
  for (size_t i = 0; i < parts; ++i) {
    const Tensor& dx = gradients[kFirstPart + i];
    if (dx.defined()) kernels.backward_apply(dx, sums.sums, context.saved(kMoments), problems[i]);
  }
  return gradients;
}

}  // namespace ballast::detail
