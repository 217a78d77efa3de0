#pragma once

#include <ballast/autograd/detail/fusion/widening.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/backend/convolution.h>
#include <ballast/core/kernels/activations.h>
#include <ballast/core/ops/pool.h>

#include <optional>

// Every rule by which an op joins the deferred ops before it; see docs/fusion.md. The op checks its arguments
// first. A rule that does not apply returns nothing and has no effect, and the op goes on by itself.
//
// Fusion never changes the tape: each op records its own node when it is called, and only values come late.
namespace ballast::detail {

// These return the op's result, recorded. `slope` is PReLU's, of the wide type.
Tensor fuse_activation(const char* op, const Tensor& x, const ActivationFormula& activation,
                       const Tensor& slope = {}, bool in_place = false);
Tensor fuse_gate(const Tensor& a, const Tensor& b);
Tensor fuse_max_pool(const char* op, const Tensor& x, const Shape& pooled, const PoolWindow& window);

// These return the values, for the op to record.
Tensor fuse_add(const Tensor& a, const Tensor& b);
Tensor fuse_concat(const Tensors& tensors, int axis);
// `scale` times the sums over the axes that are 1 in `kept`.
Tensor fuse_sum(const Tensor& x, const Shape& kept, double scale);
// The pieces of x, if a convolution to the shape `y` should read them one by one.
Tensors pieces_to_convolve(const Tensor& x, const Shape& y, int64_t groups);

// What a convolution saves for its weight's gradient: x, or a deferred copy of it. Call it before x is read.
Tensor input_to_save(const Tensor& x, bool widens);

// Leaves a convolution's y, which has no memory yet, to a max pool that may follow. Returns whether it has.
bool defer_for_pool(const Convolution& problem);
// Whether a convolution without groups or padding, whose result has the shape `y`, should wait for a norm.
bool suits_joining(const Tensor& x, const Tensor& w, const Shape& y);
// The convolution that would make `z`, with any bias after it, for a norm to take over.
std::optional<Widening> take_widening(const Tensor& z);

// In backward. The gradients of a concat's inputs, which have these sizes along the axis.
std::optional<Tensors> fuse_concat_backward(const Backward& context, int axis,
                                            const std::vector<int64_t>& widths);
// Those of the input and the weight, the latter wide and flat, for the Widening with this serial.
std::optional<Tensors> fuse_convolution_backward(const Backward& context, int64_t serial);
// `problem`, a weight's gradient, as it reads the gradient of a pool in place of its y.
std::optional<Convolution> through_pool(Convolution problem);
// Adds `dy`, broadcast, to the gradient that the first input already has. Returns false if there is none.
bool add_broadcast_to_partial(const Backward& context, const Tensor& dy);

}  // namespace ballast::detail
