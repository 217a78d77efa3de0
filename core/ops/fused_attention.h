#pragma once

#include <ballast/core/kernels/attention_plan.h>
#include <ballast/core/ops/launch.h>

namespace ballast::detail {

// Attention whose weights never leave the chip. Returns false, having done nothing, unless the device has
// such kernels for the problem. Backward runs only after forward has.
struct FusedAttention {
  const AttentionPlan& plan;
  const Tensors& inputs;  // the first four operands
  Tensor y;
  Tensor& denominators;  // of the softmax: forward makes them, and backward reads them
  Tensor dy{};
  Tensors gradients{};  // of the first three operands; each is optional

  template <class Exec>
  bool run() const {
    return false;
  }
};

template <>
bool FusedAttention::run<CudaExecutor>() const;

}  // namespace ballast::detail
