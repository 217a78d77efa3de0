#include <ballast/autograd/detail/attention_blocks.h>
#include <ballast/autograd/detail/try_launch.h>
#include <ballast/autograd/indexing.h>
#include <ballast/autograd/reduce.h>
#include <ballast/core/backend/matmul.h>
#include <ballast/core/detail/repetition.h>
#include <ballast/core/kernels/number.h>
#include <ballast/core/ops/attention.h>
#include <ballast/core/ops/copy.h>
#include <ballast/core/ops/fused_attention.h>
#include <ballast/core/runtime/deferred.h>
#include <ballast/core/threads.h>

#include <algorithm>

namespace ballast::detail {
namespace {

using Role = AttentionPlan::Operand;

// A product takes matrices at equal distances, so a block lies along the second batch axis. That becomes both
// axes if their strides allow it, or else the longer.
void arrange_batches(AttentionPlan& plan) {
  const bool evenly_spaced = std::ranges::all_of(plan.layouts, [&](const HeadLayout& layout) {
    return layout.batch_strides[0] == layout.batch_strides[1] * plan.batches[1];
  });
  if (evenly_spaced) {
    plan.batches = {1, plan.batches[0] * plan.batches[1]};
  } else if (plan.batches[0] > plan.batches[1]) {
    std::swap(plan.batches[0], plan.batches[1]);
    for (HeadLayout& layout : plan.layouts) std::swap(layout.batch_strides[0], layout.batch_strides[1]);
  }
}

// The scores of some queries in some matrices.
struct AttentionBlock {
  const AttentionPlan& plan;
  int64_t outer, first_matrix, matrices, first_query, queries;
  int64_t keys = plan.causal ? std::min(plan.keys, first_query + queries) : plan.keys;

  // Padded rows keep a GPU's products on their fast path.
  Tensor buffer(DType dtype, Device device) const {
    constexpr int kPack = AttentionWeights::kPack;
    return empty({matrices, queries, ceil_div(keys, kPack) * kPack}, {dtype, device});
  }

  Matrices of(int operand, const Tensor& x) const {
    const HeadLayout& at = plan.layouts[operand];
    const int64_t row = operand == Role::kKey || operand == Role::kValue ? 0 : first_query;
    return {
        x, at.row_stride, false, at.batch_strides[1],
        at.offset + outer * at.batch_strides[0] + first_matrix * at.batch_strides[1] + row * at.row_stride};
  }
  static Matrices whole(const Tensor& buffer, bool transposed = false) {
    return {buffer, buffer.size(2), transposed, buffer.shape().numel(1)};
  }
  Strided mask_in(const Tensor& mask) const {
    const Matrices part = of(Role::kMask, mask);
    return {mask, {part.batch_stride, part.row_stride, plan.mask_key_stride}, part.offset};
  }

  void multiply(Product product) const {
    product.batches = matrices;
    backend<MatmulBackend>(product.c.tensor.device()).multiply(product);
  }

  // alpha * a * b', in the wide type.
  Tensor pairwise(const Matrices& a, Matrices b, int64_t depth, double alpha) const {
    Tensor result = buffer(wide_type(a.tensor.dtype()), a.tensor.device());
    b.transposed = true;
    multiply({.m = queries, .n = keys, .k = depth, .a = a, .b = b, .c = whole(result), .alpha = alpha});
    return result;
  }

  // The step from the scores to the weights, which lacks its results. `in` ends with the mask and dropout's
  // key.
  AttentionWeights weighing(const Tensors& in) const {
    const Tensor scores = pairwise(of(Role::kQuery, in[0]), of(Role::kKey, in[1]), plan.depth, plan.scale);
    const Matrices draws = of(Role::kWeights, {});
    return {{},    scores,       keys,         mask_in(in[3]),     plan.causal,     first_query,
            in[4], plan.dropout, draws.offset, draws.batch_stride, draws.row_stride};
  }

  void add_to_mask(const Tensor& dmask, const Tensor& dscores) const {
    const Strided target = mask_in(dmask);
    std::vector<int> repeated;
    for (int axis = 0; axis < 3; ++axis) {
      if (target.strides[axis] == 0) repeated.push_back(axis);
    }
    const Tensor more = sum(slice(dscores, 2, 0, keys).to(dmask.dtype()), repeated, true);
    const Tensor part = empty_like(more);
    launch(dmask.device(), Copy{part.shape(), strided(part), target});
    launch(dmask.device(), Copy{part.shape(), target, strided(part.add_(more))});
  }
};

// A CPU's thread has about as many scores as its L2 cache holds. A GPU needs enough to fill it.
int64_t scores_at_once(Device device) { return device == Device::CPU ? 1 << 17 : 1 << 24; }

// Each block reads all keys, which takes some queries to repay. Sums over blocks follow from the shape alone.
int64_t queries_at_once(const AttentionPlan& plan, Device device) {
  const int64_t most = std::max<int64_t>(scores_at_once(device) / plan.keys, 64);
  return even_part(plan.queries, most);
}

template <class F>
void for_each_attention_block(const AttentionPlan& plan, Device device, const F& f) {
  const int64_t queries = queries_at_once(plan, device);
  const int64_t matrices = std::max<int64_t>(scores_at_once(device) / (queries * plan.keys), 1) *
                           (device == Device::CPU ? num_threads() : 1);
  for (int64_t outer = 0; outer < plan.batches[0]; ++outer) {
    for (int64_t matrix = 0; matrix < plan.batches[1]; matrix += matrices) {
      for (int64_t query = 0; query < plan.queries; query += queries)
        f(AttentionBlock{plan, outer, matrix, std::min(matrices, plan.batches[1] - matrix), query,
                         std::min(queries, plan.queries - query)});
    }
  }
}

// A tensor of this type for a result that may overwrite `wide`.
Tensor narrow_buffer(const Tensor& wide, DType dtype) {
  return wide.dtype() == dtype ? wide : empty(wide.shape(), {dtype, wide.device()});
}

// It saves the query, key, value and mask, dropout's key, the result, and what the fused kernel has left.
struct AttentionNode {
  AttentionPlan plan;

  Tensors operator()(const Backward& context) const {
    const Tensor& dy = context.grad();
    Tensors in;
    for (size_t i = 0; i < 5; ++i) in.push_back(context.saved(i));
    Tensor denominators = context.saved(6);
    const bool fused = denominators.defined() && !context.needs(Role::kMask);
    // Gradients that are summed over blocks are wide, and those of keys that no query sees stay 0.
    const bool sums = !fused && (queries_at_once(plan, dy.device()) < plan.queries ||
                                 (plan.causal && plan.keys > plan.queries));
    Tensors gradients(4);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!context.needs(i)) continue;
      gradients[i] = sums || i == Role::kMask ? zeros(in[i].shape(), {wide_type(dy.dtype()), dy.device()})
                                              : empty_like(in[i]);
    }
    const Tensors targets =
        plan.packed ? Tensors{gradients[0], gradients[0], gradients[0], gradients[3]} : gradients;
    if (fused) {
      launch(dy.device(), FusedAttention{plan, in, context.saved(5), denominators, dy, targets});
      return gradients;
    }
    for_each_attention_block(plan, dy.device(), [&](const AttentionBlock& block) {
      add_block(block, in, dy, targets, sums ? 1 : 0);
    });
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (gradients[i].defined()) gradients[i] = gradients[i].to(in[i].dtype());
    }
    return gradients;
  }

  void add_block(const AttentionBlock& block, const Tensors& in, const Tensor& dy, const Tensors& targets,
                 double beta) const {
    AttentionWeights step = block.weighing(in);
    step.weights = block.buffer(dy.dtype(), dy.device());
    step.dweights = block.pairwise(block.of(Role::kOutput, dy), block.of(Role::kValue, in[Role::kValue]),
                                   plan.value_depth, 1);
    step.dscores = narrow_buffer(step.dweights, dy.dtype());
    launch(dy.device(), step);
    const auto give = [&](int operand, const Tensor& a, const Matrices& b, double alpha) {
      if (!targets[operand].defined()) return;
      const bool by_keys = operand != Role::kQuery;
      block.multiply({by_keys ? block.keys : block.queries,
                      operand == Role::kValue ? plan.value_depth : plan.depth,
                      by_keys ? block.queries : block.keys, AttentionBlock::whole(a, by_keys), b,
                      block.of(operand, targets[operand]), 1, alpha, beta});
    };
    give(Role::kQuery, step.dscores, block.of(Role::kKey, in[Role::kKey]), plan.scale);
    give(Role::kKey, step.dscores, block.of(Role::kQuery, in[Role::kQuery]), plan.scale);
    give(Role::kValue, step.weights, block.of(Role::kOutput, dy), 1);
    if (targets[Role::kMask].defined()) block.add_to_mask(targets[Role::kMask], step.dscores);
  }
};

}  // namespace

Tensor attend_in_blocks(const char* op, AttentionPlan plan, const Tensors& inputs, const Shape& result) {
  const int64_t area = plan.queries * plan.keys;
  plan.layouts[Role::kWeights] = {{plan.batches[1] * area, area}, plan.keys};
  arrange_batches(plan);
  Tensors in = inputs;
  if (plan.packed) in[1] = in[2] = in[0];
  for (const Tensor& x : in) settle(x);  // first, since that may give up memory
  const Tensor y = empty(result, {in[0].dtype(), in[0].device()});
  in.push_back(plan.dropout > 0 ? next_random_key(y.device()) : Tensor());
  Tensor denominators;
  if (!try_launch(y.device(), FusedAttention{plan, in, y, denominators})) {
    for_each_attention_block(plan, y.device(), [&](const AttentionBlock& block) {
      AttentionWeights step = block.weighing(in);
      step.weights = narrow_buffer(step.scores, y.dtype());
      launch(y.device(), step);
      block.multiply({block.queries, plan.value_depth, block.keys, AttentionBlock::whole(step.weights),
                      block.of(Role::kValue, in[2]), block.of(Role::kOutput, y)});
    });
  }
  in.insert(in.end(), {y, denominators});  // y on every path, so that a write to it is an error on all
  return record(op, inputs, y, in, AttentionNode{plan});
}

}  // namespace ballast::detail
