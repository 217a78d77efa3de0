// Attention by the method of FlashAttention (Dao and others, 2022). A warp owns 16 rows of one matrix, and
// meets the rows of the other side a few at a time, so the scores stay in its registers. Backward is two such
// sweeps, one that owns queries and one that owns keys. So no two warps add to one value, and the bits
// repeat.
#include <ballast/core/kernels/elementary.h>
#include <ballast/core/kernels/words.h>
#include <ballast/core/ops/fused_attention.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/cuda/ops/panel.cuh>

#include <algorithm>
#include <cfloat>

namespace ballast::detail {
namespace {

constexpr int kHeadRows = 64;  // that a block owns, and that it meets in one stage
constexpr int kHeadThreads = kHeadRows / 16 * kWarp;
constexpr int kChunk = 32;  // of the others, in a warp's registers
constexpr int kDeepestHead = 128;

enum class Sweep { Output, Queries, Keys };

// Distances are in packs.
struct Heads {
  uint4* data;
  int64_t sample_stride, head_stride;
  unsigned row_stride, rows, packs;
};

// A query's weights are 2^(score - shift) * share.
struct alignas(16) QueryTerms {
  float shift, share;
  float dot;  // of its output and that one's gradient
  float unused;
};

// Of each pair, the first is for the scores (queries and keys), and the second for the values (and dy).
struct AttentionSweep {
  Heads own[2], others[2], results[2];
  Heads y;
  const QueryTerms* terms;  // [matrices, queries]
  QueryTerms* new_terms;
  const uint8_t* allowed;
  const float* bias;
  int64_t mask_strides[4];  // of samples, heads, own rows and the others
  Divisor heads, blocks_in_matrix;
  unsigned queries;
  float scale;
  bool causal;
};

template <class T, int kDepth, Sweep kSweep>
struct Attender {
  static constexpr int kPacks = kDepth / 8;
  using Rows = Panel<kPacks>;
  static constexpr uint32_t kPanelBytes = kHeadRows * Rows::kRowBytes;
  static constexpr int kOwned = kSweep == Sweep::Output ? 1 : 2;
  static constexpr uint32_t kStageBytes =
      2 * kPanelBytes + (kSweep == Sweep::Keys ? kHeadRows * sizeof(QueryTerms) : 0);
  static constexpr int kSharedBytes = kOwned * kPanelBytes + 2 * kStageBytes;
  static constexpr bool kHoldsOwn = kDepth <= 64;
  using Scores = float[kChunk / 8][4];
  using Sums = float[kPacks][4];

  const AttentionSweep& p;
  const uint32_t shared = dynamic_shared();  // the block's own rows, and then two stages
  const unsigned index = p.blocks_in_matrix.quotient(blockIdx.x);
  const unsigned sample = p.heads.quotient(index), head = index - sample * p.heads.as_unsigned();
  const unsigned block_row = (blockIdx.x - index * p.blocks_in_matrix.as_unsigned()) * kHeadRows;
  const unsigned warp_row = block_row + warp_index() * 16;
  const unsigned quad = lane_index() / 4, member = lane_index() % 4;
  uint32_t held[kOwned][kPacks / 2][4] = {};
  Sums sums[2] = {};
  QueryTerms own_terms[2] = {{-FLT_MAX, 0, 0, 0}, {-FLT_MAX, 0, 0, 0}};  // forward, the share is still a sum

  __device__ uint4* matrix_of(const Heads& all) const {
    return all.data + (sample * all.sample_stride + head * all.head_stride);
  }
  __device__ int64_t term_of(unsigned query) const { return int64_t{index} * p.queries + query; }

  __device__ __forceinline__ void fetch(uint32_t panel, const Heads& from, unsigned first) const {
    const unsigned pack = threadIdx.x % kPacks, row = threadIdx.x / kPacks;
    const unsigned limit = pack < from.packs ? from.rows : 0;
    const uint4* matrix = matrix_of(from) + pack;
#pragma unroll
    for (unsigned i = 0; i < kHeadRows; i += kHeadThreads / kPacks) {
      copy_pack(panel + Rows::at(row, pack) + i * Rows::kRowBytes,
                matrix + (first + row + i) * from.row_stride, first + row + i < limit);
    }
  }

  __device__ __forceinline__ void fetch_stage(uint32_t stage, unsigned first) const {
    fetch(stage, p.others[0], first);
    fetch(stage + kPanelBytes, p.others[1], first);
    if (const unsigned i = threadIdx.x; kSweep == Sweep::Keys && i < kHeadRows)
      copy_pack(stage + 2 * kPanelBytes + i * 16, p.terms + term_of(first + i), first + i < p.queries);
  }

  // The dots are summed just as the weights' gradients are. So the two cancel exactly for a query that has
  // all its weight on one key.
  __device__ __forceinline__ void complete_terms(uint32_t outputs) {
    float products[2][4] = {};
    pair_up(products, 1, outputs + warp_index() * 16 * Rows::kRowBytes);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      own_terms[half] = p.terms[term_of(lesser(warp_row + quad + half * 8, p.queries - 1))];
      const float diagonal = quad % 2 == 0 ? products[half][2 * half] : products[half][2 * half + 1];
      own_terms[half].dot = __shfl_sync(~0U, diagonal, static_cast<int>(quad * 4 + quad / 2));
    }
    write_terms();
  }

  __device__ __forceinline__ void write_terms() const {
    if (const unsigned query = warp_row + quad + member * 8; member < 2 && query < p.queries)
      p.new_terms[term_of(query)] = member == 0 ? own_terms[0] : own_terms[1];
  }

  template <class Combine>
  __device__ __forceinline__ static float across_quad(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(~0U, value, 1));
    return combine(value, __shfl_xor_sync(~0U, value, 2));
  }

  __device__ __forceinline__ void load_own(int operand, int pack) {
    load_matrices<false>(held[operand][pack / 2], Rows::moved(shared + Rows::down_first(warp_index() * 16),
                                                              operand * kHeadRows, pack));
  }

  // The products of the warp's rows with those of a chunk.
  template <int kTiles>
  __device__ __forceinline__ void pair_up(float (&scores)[kTiles][4], int operand, uint32_t chunk) {
#pragma unroll
    for (int pack = 0; pack < kPacks; pack += 2) {
      if constexpr (!kHoldsOwn) load_own(operand, pack);
#pragma unroll
      for (int j = 0; j < kTiles / 2; ++j) {
        uint32_t right[4];
        load_matrices<false>(right,
                             Rows::moved(chunk + Rows::across_first(0), operand * kHeadRows + j * 16, pack));
        multiply_add<T>(scores[2 * j], held[operand][pack / 2], right[0], right[1]);
        multiply_add<T>(scores[2 * j + 1], held[operand][pack / 2], right[2], right[3]);
      }
    }
  }

  // Adds a chunk's rows with these weights.
  __device__ __forceinline__ void add_weighted(const Scores& weights, int operand, uint32_t chunk) {
#pragma unroll
    for (int j = 0; j < kChunk / 16; ++j) {
      uint32_t left[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        left[i] = rounded_pair<T>(weights[2 * j + i / 2][i % 2 * 2], weights[2 * j + i / 2][i % 2 * 2 + 1]);
#pragma unroll
      for (int pack = 0; pack < kPacks; pack += 2) {
        uint32_t right[4];
        load_matrices<true>(right,
                            Rows::moved(chunk + Rows::down_first(0), operand * kHeadRows + j * 16, pack));
        multiply_add<T>(sums[operand][pack], left, right[0], right[1]);
        multiply_add<T>(sums[operand][pack + 1], left, right[2], right[3]);
      }
    }
  }

  // Calls f(score, its own row, the other's).
  template <class F>
  __device__ __forceinline__ void for_each_score(Scores& scores, unsigned first, const F& f) const {
#pragma unroll
    for (int i = 0; i < kChunk / 2; ++i)
      f(scores[i / 4][i % 4], warp_row + quad + i % 4 / 2 * 8, first + i / 4 * 8 + 2 * member + i % 2);
  }

  // Scores are powers of 2 from here on. Queries past the last have a share of 0, and only must stay finite.
  __device__ __forceinline__ void scale_and_mask(Scores& scores, unsigned first) const {
    const unsigned others = p.others[0].rows;
    for_each_score(scores, first,
                   [&](float& score, unsigned, unsigned) { score *= p.scale * float(M_LOG2E); });
    if (p.allowed != nullptr || p.bias != nullptr) {
      const auto place = [&](unsigned own, unsigned other) {
        return sample * p.mask_strides[0] + head * p.mask_strides[1] +
               lesser(own, p.own[0].rows - 1) * p.mask_strides[2] +
               lesser(other, others - 1) * p.mask_strides[3];
      };
      for_each_score(scores, first, [&](float& score, unsigned own, unsigned other) {
        const float bias = p.bias != nullptr && other < others ? p.bias[place(own, other)] : 0;
        score += std::isinf(bias) ? bias : lesser(greater(bias * float(M_LOG2E), -FLT_MAX), FLT_MAX);
        if (p.bias == nullptr && p.allowed[place(own, other)] == 0) score = -INFINITY;
      });
    }
    const bool diagonal = p.causal && first < warp_row + 16 && first + kChunk > warp_row;
    if (!diagonal && (kSweep == Sweep::Keys || first + kChunk <= others)) return;
    for_each_score(scores, first, [&](float& score, unsigned own, unsigned other) {
      const bool hidden =
          kSweep == Sweep::Keys ? other < own : other >= lesser(others, p.causal ? own + 1 : others);
      score = hidden ? -INFINITY : score;
    });
  }

  // The shift follows the largest score only when that has run well ahead. What has been summed then shrinks.
  __device__ __forceinline__ void weigh_so_far(Scores& scores) {
    constexpr float kLead = 8;
    float largest[2] = {own_terms[0].shift, own_terms[1].shift};
#pragma unroll
    for (int i = 0; i < kChunk / 2; ++i) largest[i % 4 / 2] = fmaxf(largest[i % 4 / 2], scores[i / 4][i % 4]);
    if (__any_sync(~0U, fmaxf(largest[0] - own_terms[0].shift, largest[1] - own_terms[1].shift) > kLead)) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float shift = across_quad(largest[half], [](float a, float b) { return fmaxf(a, b); });
        const float shrink = elementary::quick_exp2(own_terms[half].shift - shift);
        own_terms[half] = {shift, own_terms[half].share * shrink, 0, 0};
#pragma unroll
        for (int i = 0; i < 2 * kPacks; ++i) sums[1][i / 2][half * 2 + i % 2] *= shrink;
      }
    }
#pragma unroll
    for (int i = 0; i < kChunk / 2; ++i) {
      QueryTerms& terms = own_terms[i % 4 / 2];
      terms.share += scores[i / 4][i % 4] = elementary::quick_exp2(scores[i / 4][i % 4] - terms.shift);
    }
  }

  __device__ __forceinline__ void meet(uint32_t stage, unsigned row, unsigned first) {
    const uint32_t chunk = stage + row * Rows::kRowBytes;
    Scores scores = {};
    pair_up(scores, 0, chunk);
    scale_and_mask(scores, first);
    if constexpr (kSweep == Sweep::Output) {
      weigh_so_far(scores);
    } else {
      Scores gradients = {};
      pair_up(gradients, 1, chunk);
#pragma unroll
      for (int i = 0; i < kChunk / 4; ++i) {
        QueryTerms terms{};
        if constexpr (kSweep == Sweep::Keys)
          terms =
              load_shared<QueryTerms>(stage + 2 * kPanelBytes + (row + 2 * member + i / 2 * 8 + i % 2) * 16);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if constexpr (kSweep == Sweep::Queries) terms = own_terms[half];
          float& weight = scores[i / 2][half * 2 + i % 2];
          float& gradient = gradients[i / 2][half * 2 + i % 2];
          weight = elementary::quick_exp2(weight - terms.shift) * terms.share;
          gradient = weight * (gradient - terms.dot);
        }
      }
      add_weighted(gradients, 0, chunk);
    }
    if constexpr (kSweep != Sweep::Queries) add_weighted(scores, 1, chunk);
  }

  // Through the warp's own rows of shared memory, so that it stores whole packs.
  __device__ __forceinline__ void write(int operand, float upper_factor, float lower_factor) const {
    const Heads& to = p.results[operand];
    if (to.data == nullptr) return;
    const uint32_t room = shared + operand % kOwned * kPanelBytes + warp_index() * 16 * Rows::kRowBytes;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * kPacks; ++i) {
      const float* pair = &sums[operand][i / 2][i % 2 * 2];
      const float factor = i % 2 == 0 ? upper_factor : lower_factor;
      store_shared(Rows::moved(room + Rows::at(quad, 0) + member * 4, i % 2 * 8, i / 2),
                   rounded_pair<T>(pair[0] * factor, pair[1] * factor));
    }
    __syncwarp();
    const unsigned pack = lane_index() % kPacks;
    const unsigned limit = pack < to.packs ? to.rows : 0;
    uint4* matrix = matrix_of(to) + pack;
#pragma unroll
    for (unsigned i = 0; i < 16; i += kWarp / kPacks) {
      const unsigned row = i + lane_index() / kPacks;
      const auto words = load_shared<Pack<uint32_t, 4>>(room + Rows::at(row, pack));
      if (warp_row + row < limit) store(&matrix[(warp_row + row) * to.row_stride].x, words);
    }
  }

  __device__ __forceinline__ void run() {
    // Under a causal mask, keys meet only the queries from their own place on, and queries only the keys up
    // to it.
    const bool onwards = p.causal && kSweep == Sweep::Keys;
    const auto end_for = [&](unsigned own) {
      return p.causal && !onwards ? lesser(p.others[0].rows, own) : p.others[0].rows;
    };
    const unsigned begin = onwards ? block_row : 0, end = end_for(block_row + kHeadRows);
    const unsigned warp_begin = onwards ? warp_row / kChunk * kChunk : 0;
    const unsigned warp_end = warp_row < p.own[0].rows ? end_for(warp_row + 16) : 0;
    uint32_t stage = shared + kOwned * kPanelBytes, next = stage + kStageBytes;
#pragma unroll
    for (int operand = 0; operand < kOwned; ++operand)
      fetch(shared + operand * kPanelBytes, p.own[operand], block_row);
    fetch_stage(stage, begin);
    if constexpr (kSweep == Sweep::Queries) fetch(next + kPanelBytes, p.y, block_row);
    commit_copies();
    await_copies_but<0>();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kOwned * kPacks && kHoldsOwn; i += 2) load_own(i / kPacks, i % kPacks);
    if constexpr (kSweep == Sweep::Queries) {
      complete_terms(next);
      __syncthreads();
    }

#pragma unroll 1
    for (unsigned first = begin; first < end; first += kHeadRows) {
      if (first + kHeadRows < end) fetch_stage(next, first + kHeadRows);
      commit_copies();
#pragma unroll 1
      for (unsigned at = greater(first, warp_begin); at < lesser(first + kHeadRows, warp_end); at += kChunk)
        meet(stage, at - first, at);
      await_copies_but<0>();
      __syncthreads();
      const uint32_t spent = stage;
      stage = next;
      next = spent;
    }

    if constexpr (kSweep == Sweep::Output) {
#pragma unroll
      for (QueryTerms& terms : own_terms) {
        const float sum = across_quad(terms.share, Plus{});
        terms.share = sum == 0 ? 0 : elementary::quick_reciprocal(sum);
      }
      write_terms();
      write(1, own_terms[0].share, own_terms[1].share);
    } else {
      write(0, p.scale, p.scale);
      if constexpr (kSweep == Sweep::Keys) write(1, 1, 1);
    }
  }
};

template <class T, int kDepth, Sweep kSweep>
__global__ void __launch_bounds__(kHeadThreads, kDepth > 64             ? 2
                                                : kSweep == Sweep::Keys ? 3
                                                                        : 4)
    attention_kernel(const __grid_constant__ AttentionSweep p) {
  await_earlier_kernels();
  Attender<T, kDepth, kSweep>{p}.run();
}

template <Sweep kSweep>
void sweep(DType dtype, int64_t matrices, AttentionSweep p) {
  p.blocks_in_matrix = Divisor(ceil_div(p.own[0].rows, kHeadRows));
  const int64_t blocks = matrices * p.blocks_in_matrix.value();
  with_half_type(dtype, [&]<class T>(T) {
    if (std::max(p.others[0].packs, p.others[1].packs) <= 8)
      return launch_kernel(attention_kernel<T, 64, kSweep>,
                           Grid(blocks, Attender<T, 64, kSweep>::kSharedBytes, kHeadThreads), p);
    return launch_kernel(attention_kernel<T, kDeepestHead, kSweep>,
                         Grid(blocks, Attender<T, kDeepestHead, kSweep>::kSharedBytes, kHeadThreads), p);
  });
}

bool suits_fused_attention(const AttentionPlan& plan, const Tensors& inputs) {
  const auto has_packs = [](const Tensor& x) {
    return starts_a_pack(x) && x.size(-2) * x.size(-1) <= INT32_MAX;
  };
  return has_tensor_cores() && size_of(inputs[0].dtype()) == 2 && plan.dropout == 0 && plan.depth % 8 == 0 &&
         plan.value_depth % 8 == 0 && std::max(plan.depth, plan.value_depth) <= kDeepestHead &&
         std::all_of(inputs.begin(), inputs.begin() + 3, has_packs);
}

}  // namespace

template <>
bool FusedAttention::run<CudaExecutor>() const {
  using Role = AttentionPlan::Operand;
  if (!suits_fused_attention(plan, inputs)) return false;
  const auto heads_at = [&](int role, const void* memory) -> Heads {
    const HeadLayout& at = plan.layouts[role];
    const bool keyed = role == Role::kKey || role == Role::kValue;
    return {memory != nullptr ? static_cast<uint4*>(const_cast<void*>(memory)) + at.offset / 8 : nullptr,
            at.batch_strides[0] / 8,
            at.batch_strides[1] / 8,
            static_cast<unsigned>(at.row_stride / 8),
            static_cast<unsigned>(keyed ? plan.keys : plan.queries),
            static_cast<unsigned>((role <= Role::kKey ? plan.depth : plan.value_depth) / 8)};
  };
  const auto input = [&](int role) { return heads_at(role, read_bytes(inputs[role])); };
  const auto gradient = [&](int role) { return heads_at(role, write_bytes(gradients[role])); };

  const Tensor& mask = inputs[Role::kMask];
  const HeadLayout& in_mask = plan.layouts[Role::kMask];
  const bool adds = mask.defined() && is_floating(mask.dtype());
  const int64_t matrices = plan.batches[0] * plan.batches[1];
  const Tensor terms = empty({matrices, plan.queries, sizeof(QueryTerms) / 4}, {DType::Float32, y.device()});
  AttentionSweep p{.own = {input(Role::kQuery)},
                   .others = {input(Role::kKey), input(Role::kValue)},
                   .results = {},
                   .y = {},
                   .terms = static_cast<const QueryTerms*>(read_bytes(denominators)),
                   .new_terms = static_cast<QueryTerms*>(write_bytes(terms)),
                   .allowed = adds ? nullptr : read<uint8_t>(mask),
                   .bias = adds ? read<float>(mask) : nullptr,
                   .mask_strides = {in_mask.batch_strides[0], in_mask.batch_strides[1], in_mask.row_stride,
                                    plan.mask_key_stride},
                   .heads = Divisor(plan.batches[1]),
                   .blocks_in_matrix = {},
                   .queries = static_cast<unsigned>(plan.queries),
                   .scale = static_cast<float>(plan.scale),
                   .causal = plan.causal};
  if (!dy.defined()) {
    p.results[1] = heads_at(Role::kOutput, write_bytes(y));
    sweep<Sweep::Output>(y.dtype(), matrices, p);
    denominators = terms;
    return true;
  }
  const Tensor aligned_dy = starting_a_pack(dy);
  p.y = heads_at(Role::kOutput, read_bytes(y));
  p.own[1] = heads_at(Role::kOutput, read_bytes(aligned_dy));
  p.results[0] = gradient(Role::kQuery);
  sweep<Sweep::Queries>(y.dtype(), matrices, p);
  std::swap(p.own, p.others);
  std::swap(p.mask_strides[2], p.mask_strides[3]);
  p.terms = p.new_terms;
  p.results[0] = gradient(Role::kKey);
  p.results[1] = gradient(Role::kValue);
  sweep<Sweep::Keys>(y.dtype(), matrices, p);
  return true;
}

}  // namespace ballast::detail
