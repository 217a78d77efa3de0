// RowProduct on tensor cores. A block keeps to its columns, and takes one tile of rows after another. Each
// warp has 32x64 of a tile. The side input arrives as one more step.
#include <ballast/core/runtime/launch_count.h>
#include <ballast/cuda/ops/row_panels.cuh>

namespace ballast::detail {
namespace {

constexpr int kRowStages = 3;
constexpr int kRowRingBytes = kRowStages * 2 * kPanelBytes;
constexpr int kRowProductBytes = kRowRingBytes + 2 * kTileSide * 4;  // with each column's factor and term

enum class Ending { Clamp, Silu, Moments };

// A clamp of values that have been rounded, with each number twice in a word.
struct PairClamp {
  uint32_t low, high;
  uint32_t first, last;  // between which the gradient passes

  template <class T>
  static PairClamp of(const ActivationFormula& activation) {
    const Activator<float> f(activation);
    const auto twice = [](unsigned bits) { return bits * 0x10001U; };
    const auto inwards = [&](float bound, unsigned sign) -> unsigned {
      const T rounded = convert<T>(bound);
      if (f.gradient<formula::Clamp>(1, widen(rounded), 0) != 0) return rounded.bits;
      return widen(rounded) == 0                ? sign + 1
             : (rounded.bits & 0x8000U) == sign ? rounded.bits + 1
                                                : rounded.bits - 1;
    };
    return {twice(convert<T>(f.a).bits), twice(convert<T>(f.b).bits), twice(inwards(f.a, 0)),
            twice(inwards(f.b, 0x8000))};
  }
};

struct RowTiles {
  RowsInMemory out, side, in, twice, matrix;
  const float *offset, *stats, *weight, *bias;
  uint8_t* mask;
  const uint8_t* doubtful;
  float* parts;
  PairClamp clamp;
  bool clamps, gradients;
  unsigned rows;
  int product_steps, steps;    // of a tile, without and with the side input's
  unsigned column_tiles, hop;  // the rows from one of a block's tiles to its next
};

template <class T, Ending kEnding>
struct RowMultiplier {
  using Operand = Panel<kStepLength / 8>;
  using Sums = float[2][8][4];

  const RowTiles& p;
  const uint32_t ring;
  const unsigned first_pack;  // of the block's columns
  unsigned row_ahead;
  int step_ahead = 0;
  const unsigned warp_row = warp_index() % 4 * 32, warp_half = warp_index() / 4;

  // The matrix's rows are reordered, so that a thread ends up with eight adjacent columns out of each 32.
  __device__ __forceinline__ void fetch_next(uint32_t stage) {
    const unsigned row = threadIdx.x / 8, pack = threadIdx.x % 8;
    const uint32_t to = stage + Operand::at(row, pack);
    const unsigned at = step_ahead * 8 + pack;
    if (row_ahead < p.rows && step_ahead == p.product_steps) {
#pragma unroll
      for (unsigned half = 0; half < 2; ++half) {
        const unsigned own = first_pack + half * 8 + pack;
        p.side.fetch<4, Operand::kRowBytes>(to + half * kPanelBytes, row_ahead + row, own,
                                            own < p.out.packs ? p.rows : 0);
      }
    } else if (row_ahead < p.rows) {
      const bool within = at < p.matrix.packs;
      if (const unsigned rest = at - p.in.packs; at < p.in.packs || p.twice.packs == 0) {
        p.in.fetch<4, Operand::kRowBytes>(to, row_ahead + row, at, within ? p.rows : 0);
      } else {
        p.twice.fetch<4, Operand::kRowBytes>(to, row_ahead + row, lesser(rest, rest - p.twice.packs),
                                             within ? p.rows : 0);
      }
      p.matrix.fetch_adjacent<4, Operand::kRowBytes>(to + kPanelBytes,
                                                     first_pack * 8 + row % 8 / 2 * 8 + row / 8 * 2 + row % 2,
                                                     at, within ? p.out.packs * 8 : 0);
    }
    commit_copies();
    if (++step_ahead == p.steps) step_ahead = 0, row_ahead += p.hop;
  }

  __device__ __forceinline__ void multiply(Sums& sums, uint32_t stage, bool both_halves) const {
    const uint32_t rows = stage + Operand::down_first(warp_row);
    const uint32_t columns = stage + kPanelBytes + Operand::across_first(warp_half * 64);
#pragma unroll
    for (int pack = 0; pack < kStepLength / 8; pack += 2) {
      if (pack == 4 && !both_halves) break;
      uint32_t left[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) load_matrices<false>(left[i], Operand::moved(rows, i * 16, pack));
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        uint32_t right[4];
        load_matrices<false>(right, Operand::moved(columns, j * 16, pack));
#pragma unroll
        for (int i = 0; i < 4; ++i)
          multiply_add<T>(sums[i / 2][2 * j + i % 2], left[i / 2], right[i % 2 * 2], right[i % 2 * 2 + 1]);
      }
    }
  }

  __device__ __forceinline__ void write_clamped(const float (&t)[8], unsigned at, bool wanted) const {
    auto words = same_bits<Pack<uint32_t, 4>>(narrow<T>(t));
    if (p.clamps) {
      uint32_t shut = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        uint32_t& pair = words.at[i];
        shut |= (pair_above<T>(p.clamp.first, pair) | pair_above<T>(pair, p.clamp.last)) & 0x20001U << 2 * i;
        pair = smaller_pair<T>(larger_pair<T>(pair, p.clamp.low), p.clamp.high);
      }
      if (wanted && p.mask != nullptr) p.mask[at] = static_cast<uint8_t>(~(shut | shut >> 16));
    }
    if (wanted) store(reinterpret_cast<uint32_t*>(p.out.data + at), words);
  }

  // Of the warp's rows, for one pack of columns.
  __device__ __forceinline__ void write_moments(const float (&t)[4][8], unsigned first_row,
                                                unsigned pack) const {
    float moments[2][8] = {};
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const float value = first_row + i / 8 * 8 < p.rows ? t[i / 8][i % 8] : 0;
      moments[0][i % 8] += value;
      moments[1][i % 8] += value * value;
    }
#pragma unroll 1
    for (int distance = 4; distance < kWarp; distance *= 2) {
#pragma unroll
      for (int i = 0; i < 16; ++i)
        moments[i / 8][i % 8] += __shfl_xor_sync(~0U, moments[i / 8][i % 8], distance);
    }
    if (lane_index() >= 4 || pack >= p.out.packs || first_row >= p.rows) return;
    float* to = p.parts + (int64_t{first_row / RowProduct::kRowsInPart} * 2 * p.out.packs + pack) * 8;
#pragma unroll
    for (int i = 0; i < 16; ++i) to[i / 8 * p.out.packs * 8 + i % 8] = moments[i / 8][i % 8];
  }

  // `stage` has the side input, if there is one.
  __device__ __forceinline__ void finish(const Sums& sums, uint32_t stage, unsigned tile_row) const {
    const unsigned row = warp_row + lane_index() / 4, member = lane_index() % 4;
    const uint32_t sides = stage + warp_half * kPanelBytes + Operand::at(row, member);
    unsigned starts[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) starts[r] = tile_row + row + r * 8;
    if (kEnding == Ending::Clamp && p.out.skips) {
#pragma unroll
      for (unsigned& start : starts) start = p.out.pixel_met(start);
    }
#pragma unroll
    for (int unit = 0; unit < 2; ++unit) {
      const unsigned in_tile = warp_half * 8 + unit * 4 + member, pack = first_pack + in_tile;
      if (pack - member >= p.out.packs) break;
      float t[4][8];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto factors = load_shared<Pack<float, 4>>(ring + kRowRingBytes + in_tile * 32 + half * 16);
        const auto terms =
            load_shared<Pack<float, 4>>(ring + kRowRingBytes + kTileSide * 4 + in_tile * 32 + half * 16);
#pragma unroll
        for (int e = 0; e < 16; ++e) {
          const int r = e / 4, i = half * 4 + e % 4;
          t[r][i] =
              fmaf(sums[r / 2][unit * 4 + i / 2][r % 2 * 2 + i % 2], factors.at[e % 4], terms.at[e % 4]);
        }
      }
      if constexpr (kEnding == Ending::Moments) {
        write_moments(t, tile_row + row, pack);
        continue;
      }
      const auto with_side = [&](const auto& f) {
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          float side[8];
          widen_pack(load_shared<Pack<T, 8>>(Operand::moved(sides, r * 8, unit * 4)), side);
#pragma unroll
          for (int i = 0; i < 8; ++i) t[r][i] = f(t[r][i], side[i]);
        }
      };
      if (kEnding == Ending::Silu && p.gradients) {
        with_side([](float x, float dy) { return formula::Silu::gradient(dy, x, 0.0F, 0.0F); });
      } else {
        if (p.steps > p.product_steps) with_side(Plus{});
#pragma unroll
        for (int i = 0; i < 32 && kEnding == Ending::Silu; ++i)
          t[i / 8][i % 8] = formula::Silu::value(t[i / 8][i % 8], 0.0F, 0.0F);
      }
      const unsigned limit = pack < p.out.packs ? p.rows : 0;
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const unsigned at = starts[r] * p.out.packs + pack;
        const bool wanted = tile_row + row + r * 8 < limit;
        if constexpr (kEnding == Ending::Clamp) write_clamped(t[r], at, wanted);
        if (kEnding == Ending::Silu && wanted) store(reinterpret_cast<T*>(p.out.data + at), narrow<T>(t[r]));
      }
    }
  }

  __device__ __forceinline__ void run() {
    const bool busy = first_pack + warp_half * 8 < p.out.packs;
    unsigned row = row_ahead;
    uint32_t stage = ring;
#pragma unroll 1
    for (; stage < ring + kRowRingBytes - 2 * kPanelBytes; stage += 2 * kPanelBytes) fetch_next(stage);
    for (; row < p.rows; row += p.hop) {
      Sums sums = {};
#pragma unroll 1
      for (int step = 0; step < p.steps; ++step) {
        await_copies_but<kRowStages - 2>();
        __syncthreads();
        fetch_next(stage);
        stage = stage + 2 * kPanelBytes == ring + kRowRingBytes ? ring : stage + 2 * kPanelBytes;
        if (busy && step < p.product_steps) multiply(sums, stage, step * 8U + 4 < p.matrix.packs);
      }
      finish(sums, stage, row);
    }
  }
};

template <class T, Ending kEnding>
__global__ void __launch_bounds__(kBlock, 2) row_product_kernel(const __grid_constant__ RowTiles p) {
  const uint32_t ring = dynamic_shared();
  const unsigned first_column = blockIdx.x % p.column_tiles * kTileSide, width = p.out.packs * 8;
  const unsigned column = lesser(first_column + threadIdx.x % kTileSide, width - 1);
  const auto value = [&](const float* values, int row, float absent) {
    return values != nullptr ? values[row * width + column] : absent;
  };
  await_earlier_kernels();
  if (kEnding == Ending::Moments && !__syncthreads_or(p.doubtful[column])) return;
  const float factor = value(p.weight, 0, 1) * value(p.stats, 1, 1);
  const float term = fmaf(value(p.offset, 0, 0) - value(p.stats, 0, 0), factor, value(p.bias, 0, 0));
  store_shared(ring + kRowRingBytes + threadIdx.x * 4, threadIdx.x < kTileSide ? factor : term);
  RowMultiplier<T, kEnding>{p, ring, first_column / 8, blockIdx.x / p.column_tiles * kTileSide}.run();
}

}  // namespace

bool has_tensor_products() {
  return has_tensor_cores() && 2 * card_limits().shared_bytes >= kColumnProductBytes;
}

void multiply_on_tensor_cores(const RowProduct& product) {
  static LaunchCounter launches("RowProduct");
  const TracedKernel traced(product.matrix.device(), launches);
  const Tensor in = starting_a_pack(product.in.x), twice = starting_a_pack(product.twice.x);
  const Tensor side = starting_a_pack(product.side), matrix = starting_a_pack(product.matrix);
  const bool measures = product.result == RowProduct::kMoments;
  const int64_t length = matrix.numel() / product.out.width();
  RowTiles p{};
  p.out = {measures ? nullptr : write_bytes(product.out.x), product.out};
  p.side = {read_bytes(side), product.out};
  p.in = {read_bytes(in), product.in};
  if (twice.defined()) p.twice = {read_bytes(twice), product.twice};
  p.matrix = {read_bytes(matrix), length};
  p.offset = read<float>(product.offset);
  p.stats = read<float>(product.stats);
  p.weight = read<float>(product.weight);
  p.bias = read<float>(product.bias);
  p.mask = write<uint8_t>(product.mask);
  p.doubtful = read<uint8_t>(product.doubtful);
  p.parts = write<float>(product.parts);
  p.clamps = product.activation.kind != ActivationKind::Identity;
  p.gradients = product.result == RowProduct::kGradients;
  p.rows = static_cast<unsigned>(product.out.count());
  p.product_steps = static_cast<int>(ceil_div(length, kStepLength));
  p.steps = p.product_steps + (side.defined() ? 1 : 0);
  p.column_tiles = static_cast<unsigned>(ceil_div(product.out.width(), kTileSide));
  const auto kernel = with_half_type(matrix.dtype(), [&]<class T>(T) {
    if (measures) return row_product_kernel<T, Ending::Moments>;
    if (product.activation.kind == ActivationKind::Silu) return row_product_kernel<T, Ending::Silu>;
    p.clamp = PairClamp::of<T>(product.activation);
    return row_product_kernel<T, Ending::Clamp>;
  });
  Grid grid(0, kRowProductBytes);
  const int64_t tiles = ceil_div(p.rows, kTileSide);
  const int64_t most =
      greater<int64_t>(resident_blocks(reinterpret_cast<const void*>(kernel), grid) / p.column_tiles, 1);
  const int64_t workers = even_part(tiles, most);
  p.hop = static_cast<unsigned>(workers * kTileSide);
  grid.blocks = workers * p.column_tiles;
  launch_kernel(kernel, grid, p);
}

}  // namespace ballast::detail
