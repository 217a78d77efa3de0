#pragma once

#include <ballast/autograd/gradcheck.h>
#include <ballast/layers/module.h>

namespace ballast {

/// gradcheck() of a module in its present mode, over its input and every parameter that requires a gradient.
/// It runs on the input's device, and leaves the module's state and gradients exactly as they were.
GradcheckResult gradcheck(Module& module, const Tensor& input, const GradcheckOptions& options = {});

inline GradcheckResult gradcheck(Module&& module, const Tensor& input, const GradcheckOptions& options = {}) {
  return gradcheck(module, input, options);
}

}  // namespace ballast
