// ColumnProduct on tensor cores. Several workers share the rows of each tile, and leave partial sums. Each
// warp has 32x32 of a tile. Before the warps see a step, each thread masks and centres the packs that it has
// fetched itself.
//
// Tensor cores truncate their sums, which would add up to a bias. So they sum only one step at a time.
#include <ballast/core/runtime/launch_count.h>
#include <ballast/cuda/ops/row_panels.cuh>

namespace ballast::detail {
namespace {

constexpr int kColumnThreads = 512;
constexpr int kColumnStages = 4;
constexpr int kColumnStageBytes =
    kColumnProductBytes / kColumnStages;  // after the panels, a word of mask a pack

struct ColumnTiles {
  RowsInMemory left, right;
  const float* pivots;
  const uint8_t* mask;
  uint4* masked;
  float* products;  // [parts, left's width, right's width]
  float* sums;      // [parts, left's width]
  bool square;      // left is right
  unsigned rows;
  unsigned tiles_down, tiles_across, hop;  // the rows from one of a block's steps to its next
  // A narrow square takes this many rows as one. Each of them then has a block on the diagonal, which is a
  // part.
  unsigned folded;
  unsigned left_width, right_width;  // of a part
};

template <class T>
struct ColumnMultiplier {
  using Operand = Panel<kTileSide / 8>;

  const ColumnTiles& p;
  const uint32_t ring = dynamic_shared();
  const unsigned first_left = blockIdx.x / p.tiles_across % p.tiles_down * kTileSide;
  const unsigned first_right = blockIdx.x % p.tiles_across * kTileSide;
  const unsigned worker = blockIdx.x / (p.tiles_down * p.tiles_across);
  const bool diagonal = p.square && first_left == first_right;  // one panel serves as both
  const unsigned left_pack = first_left / 8 + threadIdx.x % 16,
                 right_pack = first_right / 8 + threadIdx.x % 16;
  const unsigned left_limit = left_pack < p.left.packs ? p.rows : 0,
                 right_limit = right_pack < p.right.packs ? p.rows : 0;
  const uint32_t own = Operand::at(threadIdx.x / 16, threadIdx.x % 16);
  const unsigned warp_left = warp_index() % 4 * 32, warp_right = warp_index() / 4 * 32;
  float products[2][4][4] = {};
  float sums[2][2] = {};

  __device__ static uint32_t mask_word(uint32_t stage, int i) {
    return stage + 2 * kPanelBytes + (i * kColumnThreads + threadIdx.x) * 4;
  }

  __device__ __forceinline__ void fetch(uint32_t stage, unsigned row) const {
    p.left.fetch<2, Operand::kRowBytes>(stage + own, row, left_pack, left_limit);
    if (!diagonal)
      p.right.fetch<2, Operand::kRowBytes>(stage + kPanelBytes + own, row, right_pack, right_limit);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (p.mask != nullptr && row + i * 32 < left_limit)
        copy_word(mask_word(stage, i), p.mask + ((row + i * 32) * p.left.packs + left_pack) / 4 * 4);
    }
    commit_copies();
  }

  // Null if they are all 0.
  __device__ const float* pivots_of(unsigned pack) const {
    const float* pivots = p.pivots + pack * 8 % p.right_width;
    bool any = false;
    for (int i = 0; i < 8; ++i) any |= pivots[i] != 0;
    return any ? pivots : nullptr;
  }

  __device__ __forceinline__ static void centre(uint32_t place, const float* pivots, unsigned row,
                                                unsigned limit) {
#pragma unroll 1
    for (int i = 0; i < 2 && row + i * 32 < limit; ++i, place += 32 * Operand::kRowBytes) {
      float values[8];
      widen_pack(load_shared<Pack<T, 8>>(place), values);
#pragma unroll
      for (int j = 0; j < 8; ++j) values[j] -= pivots[j];
      store_shared(place, narrow<T>(values));
    }
  }

  // Tiles side by side may read what another has masked already, which comes to the same.
  __device__ __forceinline__ void apply_mask(uint32_t stage, unsigned row) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const unsigned at = (row + i * 32) * p.left.packs + left_pack;
      const uint32_t place = stage + own + i * 32 * Operand::kRowBytes;
      const uint32_t bits = load_shared<uint32_t>(mask_word(stage, i)) >> at % 4 * 8;
      const uint32_t low = (bits & 0xf) * 0x10204080U, high = (bits & 0xf0) * 0x01020408U;
      uint4 pack = load_shared<uint4>(place);
      pack = {pack.x & spread_top_bits<false>(low), pack.y & spread_top_bits<true>(low),
              pack.z & spread_top_bits<false>(high), pack.w & spread_top_bits<true>(high)};
      store_shared(place, pack);
      if (first_right == 0 && row + i * 32 < left_limit)
        store(&p.masked[at].x, same_bits<Pack<uint32_t, 4>>(pack));
    }
  }

  template <bool kSums>
  __device__ __forceinline__ void multiply(uint32_t lefts, uint32_t rights) {
    const uint32_t ones = rounded_pair<T>(1, 1);
    float step[2][5][4] = {};
#pragma unroll
    for (int row = 0; row < kStepLength; row += 16) {
      uint32_t left[2][4], right[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        load_matrices<true>(left[i], Operand::moved(lefts, row, 2 * i));
        load_matrices<true>(right[i], Operand::moved(rights, row, 2 * i));
      }
#pragma unroll
      for (int i = 0; i < 8; ++i)
        multiply_add<T>(step[i / 4][i % 4], left[i / 4], right[i % 4 / 2][i % 2 * 2],
                        right[i % 4 / 2][i % 2 * 2 + 1]);
#pragma unroll
      for (int i = 0; i < 2 && kSums; ++i) multiply_add<T>(step[i][4], left[i], ones, ones);
    }
#pragma unroll
    for (int i = 0; i < 32; ++i) products[i / 16][i / 4 % 4][i % 4] += step[i / 16][i / 4 % 4][i % 4];
#pragma unroll
    for (int i = 0; i < 4 && kSums; ++i) sums[i / 2][i % 2] += step[i / 2][4][i % 2 * 2];
  }

  __device__ __forceinline__ void write(bool has_sums) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const unsigned row = first_left + warp_left + i * 8 + lane_index() / 4;
      if (row >= p.left.packs * 8) break;
      const int64_t line = int64_t{worker} * p.left.packs * 8 + row;
      const unsigned first =
          first_right + warp_right + lane_index() % 4 * 2 - (p.folded > 1 ? row - row % p.left_width : 0);
      if (has_sums && lane_index() % 4 == 0) p.sums[line] = sums[i / 2][i % 2];
#pragma unroll
      for (unsigned j = 0; j < 4; ++j) {
        const float* pair = &products[i / 2][j][i % 2 * 2];
        if (first + j * 8 < p.right_width)
          *reinterpret_cast<float2*>(p.products + line * p.right_width + (first + j * 8)) = {pair[0],
                                                                                             pair[1]};
      }
    }
  }

  __device__ __forceinline__ void run() {
    unsigned row = worker * kStepLength + threadIdx.x / 16;
    uint32_t stage = ring;
#pragma unroll 1
    for (int i = 0; i < kColumnStages - 1; ++i, stage += kColumnStageBytes) fetch(stage, row + i * p.hop);
    const float* left_pivots = p.square ? pivots_of(left_pack) : nullptr;
    const float* right_pivots = diagonal ? nullptr : pivots_of(right_pack);
    const bool busy =
        first_left + warp_left < p.left.packs * 8 && first_right + warp_right < p.right.packs * 8;
    const bool has_sums = first_right + warp_right == 0;
    const uint32_t lefts = Operand::across_first(0, warp_left);
    const uint32_t rights = Operand::down_first(0, warp_right) + (diagonal ? 0 : kPanelBytes);
#pragma unroll 1
    for (unsigned first = worker * kStepLength; first < p.rows; first += p.hop, row += p.hop) {
      const uint32_t spent = stage;
      stage = stage + kColumnStageBytes == ring + kColumnProductBytes ? ring : stage + kColumnStageBytes;
      await_copies_but<kColumnStages - 2>();
      if (left_pivots != nullptr) centre(stage + own, left_pivots, row, left_limit);
      if (right_pivots != nullptr) centre(stage + kPanelBytes + own, right_pivots, row, right_limit);
      if (p.mask != nullptr) apply_mask(stage, row);
      __syncthreads();
      fetch(spent, row + (kColumnStages - 1) * p.hop);
      if (busy)
        has_sums ? multiply<true>(stage + lefts, stage + rights)
                 : multiply<false>(stage + lefts, stage + rights);
    }
    await_copies_but<0>();
    write(has_sums);
  }
};

template <class T>
__global__ void __launch_bounds__(kColumnThreads)
    column_product_kernel(const __grid_constant__ ColumnTiles p) {
  await_earlier_kernels();
  ColumnMultiplier<T>{p}.run();
}

}  // namespace

ColumnParts multiply_on_tensor_cores(const ColumnProduct& product) {
  static LaunchCounter launches("ColumnProduct");
  const TracedKernel traced(product.sums.device(), launches);
  const Tensor left = starting_a_pack(product.left), right = starting_a_pack(product.right.x);
  const int64_t down = product.sums.numel(), across = right.size(1), rows = product.right.count();
  int64_t folded =
      left.defined() || product.right.stride != Size2(1) ? 1 : greater<int64_t>(kTileSide / across, 1);
  while (rows % folded != 0) --folded;
  ColumnTiles p{};
  p.square = !left.defined();
  p.rows = static_cast<unsigned>(rows / folded);
  p.folded = static_cast<unsigned>(folded);
  p.left_width = static_cast<unsigned>(down);
  p.right_width = static_cast<unsigned>(across);
  p.tiles_down = static_cast<unsigned>(ceil_div(down, kTileSide));
  p.tiles_across = static_cast<unsigned>(ceil_div(across, kTileSide));
  const int64_t tiles = int64_t{p.tiles_down} * p.tiles_across;
  const int64_t steps = ceil_div(p.rows, kStepLength);
  const int64_t workers = even_part(steps, greater<int64_t>(card_limits().multiprocessors / tiles, 1));
  p.hop = static_cast<unsigned>(workers * kStepLength);

  const ColumnParts parts{empty({workers * folded, down, across}, product.pivots.options()),
                          empty({workers * folded, down}, product.pivots.options())};
  p.right = {read_bytes(right), product.right};
  p.right.packs *= p.folded;
  p.left = p.square ? p.right : RowsInMemory(read_bytes(left), down);
  p.pivots = read<float>(product.pivots);
  p.mask = read<uint8_t>(product.mask);
  p.masked = static_cast<uint4*>(write_bytes(product.masked));
  p.products = write<float>(parts.products);
  p.sums = write<float>(parts.sums);
  with_half_type(right.dtype(), [&]<class T>(T) {
    launch_kernel(column_product_kernel<T>, Grid(workers * tiles, kColumnProductBytes, kColumnThreads), p);
  });
  return parts;
}

}  // namespace ballast::detail
