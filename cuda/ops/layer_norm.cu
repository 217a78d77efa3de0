// Layer normalization that reads each vector once, and keeps it in registers. A thread holds a few packs.
// Where vectors are rows, those are the same positions of several vectors; where they are columns, several
// positions of the same vectors. Either way a thread keeps to its positions, so their parameters and
// gradients stay with it too.
#include <ballast/core/kernels/words.h>
#include <ballast/core/ops/layer_norm.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/cuda/executor/shared_memory.cuh>
#include <ballast/cuda/executor/tile_worker.cuh>

#include <bit>
#include <optional>

namespace ballast::detail {
namespace {

// Columns take more, so that a block spans whole cache lines.
BALLAST_INLINE constexpr int packs_held(bool rows, int64_t pack) {
  return rows ? 4 : static_cast<int>(32 / pack);
}
constexpr int kLargestNormBlock = 512;
constexpr int kNormScratchBytes = kLargestNormBlock * 8 * 4;

// A team shares its vectors, and a block has several seats for teams. A team adds its sums by shuffles
// between the threads whose index differs in bits [low, high), and then over `parts` of those through shared
// memory.
struct NormTeams {
  int team, seats;
  int low, high, parts;
};

// Places are counted in packs, so they fit 32 bits.
struct HeldNorm : NormTeams {
  const uint4* x;
  const uint4* dy;
  uint4* out;
  const float* weight;
  const float* bias;
  VectorStats<float>* stats;
  float* parameter_sums[2];  // [blocks, length]
  unsigned units;            // rows, or packs of columns
  unsigned units_at_once;    // in the whole grid
  unsigned pack_step;        // from one of a thread's packs to the next
  Divisor packs_across;
  int length;
  float share, eps;  // the first is 1 / length
  bool centred, adds;
};

template <class T, bool kRows>
struct NormSeat {
  static constexpr int N = kPackSize<T>;
  static constexpr int kHeld = packs_held(kRows, N);
  static constexpr int kVectors = kRows ? kHeld : N;
  static constexpr int kPositions = kRows ? N : kHeld;

  const HeldNorm& p;
  const int seat = static_cast<int>(kRows ? threadIdx.x / p.team : threadIdx.x % p.seats);
  const int rank = static_cast<int>(kRows ? threadIdx.x % p.team : threadIdx.x / p.seats);
  const unsigned limit = has_position(0) ? p.units : 0;
  const int part = (rank & ((1 << (p.high - p.low)) - 1)) == 0 && seat < p.seats ? rank >> (p.high - p.low)
                                                                                 : -1;
  const uint32_t scratch = dynamic_shared();
  uint32_t half = 0;  // of the scratch, so that one barrier serves each exchange
  unsigned turn = blockIdx.x * p.seats * (kRows ? kHeld : 1);  // the block's first unit

  // Of element i of pack r.
  __device__ static constexpr int vector_at(int r, int i) { return kRows ? r : i; }
  __device__ static constexpr int position_at(int r, int i) { return kRows ? i : r; }

  __device__ int position(int j) const { return kRows ? rank * N + j : rank + j * p.team; }
  __device__ bool has_position(int j) const { return position(j) < p.length && seat < p.seats; }

  // This thread's packs in some turn.
  struct Packs {
    unsigned first_vector, first;
    int count;
  };

  __device__ __forceinline__ Packs packs(unsigned of_turn) const {
    const unsigned unit = of_turn + seat * (kRows ? kHeld : 1);
    if constexpr (kRows) return {unit, unit * p.pack_step + rank, static_cast<int>(limit - unit)};
    const unsigned across = p.packs_across.as_unsigned();
    return {unit * N, (p.packs_across.quotient(unit) * (p.length - 1) + rank) * across + unit,
            unit < limit ? kHeld : 0};
  }
  __device__ bool has(const Packs& packs, int r) const {
    return r < packs.count && (kRows || position(r) < p.length);
  }

  __device__ __forceinline__ void read(const uint4* from, const Packs& packs,
                                       float (&values)[kHeld][N]) const {
    uint4 words[kHeld] = {};
#pragma unroll
    for (int r = 0; r < kHeld; ++r) {
      if (has(packs, r)) words[r] = from[packs.first + r * p.pack_step];
    }
#pragma unroll
    for (int r = 0; r < kHeld; ++r) widen_pack(same_bits<Pack<T, N>>(words[r]), values[r]);
  }

  __device__ __forceinline__ void write(const Packs& packs, const float (&values)[kHeld][N]) const {
#pragma unroll
    for (int r = 0; r < kHeld; ++r) {
      const Pack<T, N> pack = narrow<T>(values[r]);
      if (has(packs, r)) store(reinterpret_cast<T*>(p.out + (packs.first + r * p.pack_step)), pack);
    }
  }

  // Of the next turn.
  __device__ __forceinline__ void prefetch(const uint4* from) const {
    const Packs next = packs(turn + p.units_at_once);
#pragma unroll
    for (int r = 0; r < kHeld; ++r) {
      if (has(next, r)) prefetch_to_l2(from + (next.first + r * p.pack_step));
    }
  }

  // Gives every member of the team the same totals.
  template <int K>
  __device__ __forceinline__ void add_up(float (&values)[K]) {
#pragma unroll 1
    for (int distance = 1 << p.low; distance < 1 << p.high; distance *= 2) {
#pragma unroll
      for (float& value : values) value += __shfl_xor_sync(~0U, value, distance);
    }
    if (p.parts == 1) return;
    half ^= kNormScratchBytes / 2;
    uint32_t at = scratch + half + lesser(seat, p.seats - 1) * K * 4;
#pragma unroll
    for (int i = 0; i < K && part >= 0; i += 4)
      store_shared(at + part * p.seats * K * 4 + i * 4,
                   float4{values[i], values[i + 1], values[i + 2], values[i + 3]});
    __syncthreads();
#pragma unroll
    for (float& value : values) value = 0;
#pragma unroll 2
    for (int other = 0; other < p.parts; ++other, at += p.seats * K * 4) {
#pragma unroll
      for (int i = 0; i < K; i += 4) {
        const auto more = load_shared<float4>(at + i * 4);
        values[i] += more.x, values[i + 1] += more.y, values[i + 2] += more.z, values[i + 3] += more.w;
      }
    }
  }

  __device__ __forceinline__ void read_parameter(const float* from, float absent,
                                                 float (&values)[kPositions]) const {
#pragma unroll
    for (int j = 0; j < kPositions; ++j)
      values[j] = from != nullptr && has_position(j) ? from[position(j)] : absent;
  }

  __device__ __forceinline__ void write_block_sums(const float (&sums)[kPositions], float* to) const {
    __syncthreads();
#pragma unroll
    for (int j = 0; j < kPositions; ++j) {
      if (has_position(j)) store_shared(scratch + (seat * p.length + position(j)) * 4, sums[j]);
    }
    __syncthreads();
#pragma unroll 1
    for (int at = threadIdx.x; at < p.length; at += static_cast<int>(blockDim.x)) {
      float total = 0;
#pragma unroll 2
      for (int other = 0; other < p.seats; ++other)
        total += load_shared<float>(scratch + (other * p.length + at) * 4);
      to[blockIdx.x * p.length + at] = total;
    }
  }
};

template <class T, bool kRows>
__global__ void __launch_bounds__(kLargestNormBlock) layer_norm_kernel(const __grid_constant__ HeldNorm p) {
  using Own = NormSeat<T, kRows>;
  constexpr int N = Own::N, V = Own::kVectors, kHeld = Own::kHeld;
  Own own{p};
  await_earlier_kernels();
  float weights[Own::kPositions], biases[Own::kPositions];
  own.read_parameter(p.weight, 1, weights);
  own.read_parameter(p.bias, 0, biases);
  for (; own.turn < p.units; own.turn += p.units_at_once) {
    const auto packs = own.packs(own.turn);
    float x[kHeld][N], pivots[V] = {}, sums[2 * V] = {};
    own.read(p.x, packs, x);
    own.prefetch(p.x);
    if (p.centred) {
#pragma unroll
      for (int v = 0; v < V; ++v) {
        const auto sample = [&](int j) { return kRows ? x[v % kHeld][j] : x[j][v]; };
        pivots[v] = own.rank == 0 ? median_of(sample(0), sample(1), sample(2)) : 0;
      }
      own.add_up(pivots);
    }
#pragma unroll
    for (int r = 0; r < kHeld; ++r) {
      if (!own.has(packs, r)) continue;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const int v = Own::vector_at(r, i);
        sums[2 * v] += x[r][i] -= pivots[v];
        sums[2 * v + 1] += x[r][i] * x[r][i];
      }
    }
    own.add_up(sums);
#pragma unroll
    for (int v = 0; v < V; ++v) {
      const float offset = p.centred ? sums[2 * v] * p.share : 0;
      const float r = rsqrtf(greater(sums[2 * v + 1] * p.share - offset * offset, 0.0F) + p.eps);
      if (p.stats != nullptr && own.rank == 0 && own.has(packs, kRows ? v : 0))
        store(&p.stats[packs.first_vector + v].pivot, Pack<float, 4>{{pivots[v], offset, r, 0}});
      sums[2 * v] = -offset * r;
      sums[2 * v + 1] = r;
    }
#pragma unroll
    for (int e = 0; e < kHeld * N; ++e) {
      const int v = Own::vector_at(e / N, e % N), j = Own::position_at(e / N, e % N);
      float& value = x[e / N][e % N];
      value = fmaf(fmaf(value, sums[2 * v + 1], sums[2 * v]), weights[j], biases[j]);
    }
    own.write(packs, x);
  }
}

template <class T, bool kRows>
__global__ void __launch_bounds__(kLargestNormBlock)
    layer_norm_backward_kernel(const __grid_constant__ HeldNorm p) {
  using Own = NormSeat<T, kRows>;
  constexpr int N = Own::N, V = Own::kVectors, kHeld = Own::kHeld;
  Own own{p};
  await_earlier_kernels();
  float weights[Own::kPositions], dweights[Own::kPositions] = {}, dbiases[Own::kPositions] = {};
  own.read_parameter(p.weight, 1, weights);
  for (; own.turn < p.units; own.turn += p.units_at_once) {
    const auto packs = own.packs(own.turn);
    float h[kHeld][N], g[kHeld][N], rs[V], sums[2 * V] = {};
    float4 stats[V] = {};
#pragma unroll
    for (int v = 0; v < V; ++v) {
      if (own.has(packs, kRows ? v : 0))
        stats[v] = reinterpret_cast<const float4*>(p.stats)[packs.first_vector + v];
    }
    own.read(p.x, packs, h);
    own.read(p.dy, packs, g);
    own.prefetch(p.x);
    own.prefetch(p.dy);
    if (p.adds) own.prefetch(p.out);
#pragma unroll
    for (int e = 0; e < kHeld * N; ++e) {
      const int r = e / N, i = e % N, v = Own::vector_at(r, i), j = Own::position_at(r, i);
      rs[v] = stats[v].z;
      h[r][i] = kRows || own.has(packs, r) ? fmaf(h[r][i] - stats[v].x, rs[v], -stats[v].y * rs[v]) : 0;
      dweights[j] += g[r][i] * h[r][i];
      dbiases[j] += g[r][i];
      sums[2 * v] += g[r][i] *= weights[j];
      sums[2 * v + 1] += g[r][i] * h[r][i];
    }
    if (p.out == nullptr) continue;
    own.add_up(sums);
#pragma unroll
    for (int i = 0; i < 2 * V; ++i) sums[i] = i % 2 == 1 || p.centred ? sums[i] * -p.share : 0;
#pragma unroll
    for (int e = 0; e < kHeld * N; ++e) {
      const int r = e / N, i = e % N, v = Own::vector_at(r, i);
      g[r][i] = rs[v] * fmaf(h[r][i], sums[2 * v + 1], g[r][i] + sums[2 * v]);
    }
    if (p.adds) {
      own.read(p.out, packs, h);
#pragma unroll
      for (int e = 0; e < kHeld * N; ++e) g[e / N][e % N] += h[e / N][e % N];
    }
    own.write(packs, g);
  }
  if (p.parameter_sums[0] == nullptr) return;
  own.write_block_sums(dweights, p.parameter_sums[0]);
  if (p.centred) own.write_block_sums(dbiases, p.parameter_sums[1]);
}

// Of the shuffles' widths, it takes the largest that leaves few threads idle.
std::optional<NormTeams> teams_for_rows(int64_t packs) {
  if (packs == 0 || packs > kLargestNormBlock) return {};
  int width = static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(packs), kWarp));
  while (width > 4 && ceil_div(packs, width) * width * 8 > packs * 9 && ceil_div(packs, width / 2) <= 8)
    width /= 2;
  const auto parts = static_cast<int>(ceil_div(packs, width));
  return NormTeams{parts * width, std::max(kBlock / (parts * width), 1), 0, std::countr_zero<unsigned>(width),
                   parts};
}

// The seats of a block lie side by side in memory.
std::optional<NormTeams> teams_for_columns(int64_t length, int held) {
  for (int seats = 8; seats >= 2 && length >= 32; seats /= 2) {
    const auto warps = static_cast<int>(std::min<int64_t>(ceil_div(length * seats, held * kWarp), kWarp));
    if (warps * kWarp <= kLargestNormBlock)
      return NormTeams{warps * kWarp / seats, seats, std::countr_zero<unsigned>(seats), 5, warps};
  }
  return {};
}

const void* norm_kernel(DType dtype, bool rows, bool backward) {
  void (*kernel)(HeldNorm) = nullptr;
  with_float_type(dtype, [&]<class T>(T) {
    if constexpr (kPackSize<T> != 1) {
      kernel = backward ? (rows ? layer_norm_backward_kernel<T, true> : layer_norm_backward_kernel<T, false>)
                        : (rows ? layer_norm_kernel<T, true> : layer_norm_kernel<T, false>);
    }
  });
  return reinterpret_cast<const void*>(kernel);
}

}  // namespace

template <>
bool LayerNormInOnePass::run<CudaExecutor>() const {
  const auto [outer, length, inner] = problem.split;
  const int64_t pack = 16 / size_of(problem.x.dtype());
  const bool rows = inner == 1;
  const int held = packs_held(rows, pack);
  const std::optional<NormTeams> teams =
      rows ? teams_for_rows(length / pack) : teams_for_columns(length, held);
  const int64_t units = rows ? outer : outer * inner / pack;
  if (pack == 2 || (rows ? length : inner) % pack != 0 || !teams || problem.x.numel() > INT32_MAX / 2 ||
      !starts_a_pack(problem.x) || !starts_a_pack(y_or_dy))
    return false;

  const bool backward = results != nullptr;
  HeldNorm p{};
  static_cast<NormTeams&>(p) = *teams;
  p.units = static_cast<unsigned>(units);
  p.pack_step = static_cast<unsigned>((rows ? length : p.team * inner) / pack);
  p.share = 1 / static_cast<float>(length);
  p.packs_across = Divisor(inner / pack);
  p.length = static_cast<int>(length);
  p.eps = static_cast<float>(problem.eps);
  p.centred = problem.centred;
  const void* kernel = norm_kernel(problem.x.dtype(), rows, backward);
  Grid grid(0, kNormScratchBytes, static_cast<int>(ceil_div(p.team * p.seats, kWarp)) * kWarp);
  const int64_t units_in_block = p.seats * (rows ? held : 1);
  const int64_t turns = ceil_div(units, units_in_block);
  // Short blocks keep the card at one place in memory. They pay where a turn has little set-up, and no sums
  // to leave.
  const bool brief = !backward && rows && pack == 4;
  grid.blocks = brief ? turns : even_part(turns, resident_blocks(kernel, grid));
  p.units_at_once = static_cast<unsigned>(grid.blocks * units_in_block);
  if (backward && results->wants_parameters) {
    results->dweights = empty({grid.blocks, length}, problem.stats.options());
    if (problem.centred) results->dbiases = empty_like(results->dweights);
    p.parameter_sums[0] = write<float>(results->dweights);
    p.parameter_sums[1] = write<float>(results->dbiases);
  }
  p.adds = backward && results->partial.defined() && starts_a_pack(results->partial);
  p.x = static_cast<const uint4*>(read_bytes(problem.x));
  p.dy = backward ? static_cast<const uint4*>(read_bytes(y_or_dy)) : nullptr;
  p.out = static_cast<uint4*>(write_bytes(!backward ? y_or_dy : p.adds ? results->partial : results->dx));
  p.weight = read<float>(problem.weight);
  p.bias = read<float>(problem.bias);
  p.stats = static_cast<VectorStats<float>*>(backward ? const_cast<void*>(read_bytes(problem.stats))
                                                      : write_bytes(problem.stats));
  const void* argument = &p;
  launch_grid(kernel, grid, &argument);
  if (p.adds) results->dx = {};
  return true;
}

}  // namespace ballast::detail
