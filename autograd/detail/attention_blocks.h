#pragma once

#include <ballast/autograd/tape.h>
#include <ballast/core/kernels/attention_plan.h>

// Where the device has no fused kernels for it, attention runs on a block of queries at a time, so that its
// weights never exist as a whole. Backward makes each block's weights again.
namespace ballast::detail {

// Runs and records it. `inputs` are the first four operands, channels-first. No size is 0.
Tensor attend_in_blocks(const char* op, AttentionPlan plan, const Tensors& inputs, const Shape& result);

}  // namespace ballast::detail
