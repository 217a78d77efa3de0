#pragma once

#include <ballast/autograd/optim/gradient_scaling.h>
#include <ballast/core/detail/check.h>

namespace ballast::detail {

// The parameters of optimizers that step together. It throws unless all of them can, so that none steps
// alone.
inline Tensors ready_parameters(const char* op, const Optimizers& optimizers) {
  expect(!optimizers.empty(), op, "expected an optimizer, got none");
  Tensors parameters;
  for (const Optimizer& optimizer : optimizers) {
    optimizer.check_step();
    for (const Tensor& parameter : optimizer.parameters()) parameters.push_back(parameter);
  }
  return parameters;
}

}  // namespace ballast::detail
