// Grouped convolutions; see groups_plan.h. A block copies a tile to shared memory once, and reads every tap
// from there: in float32 for plain multiplications, and in half precision for the tensor cores.
#include <ballast/core/runtime/launch_count.h>
#include <ballast/cuda/ops/groups.h>
#include <ballast/cuda/ops/groups_tiles.cuh>
#include <ballast/cuda/ops/half_pairs.cuh>
#include <ballast/cuda/ops/parts.h>
#include <ballast/cuda/ops/stray_nans.h>
#include <ballast/cuda/ops/tensor_cores.cuh>

namespace ballast::detail {
namespace groups {
namespace {

// An offset that leads past the pack of zeros, which is read instead. A weight of 0 would not do, since it
// makes NaN of an infinity.
constexpr int kAbsent = 1 << 20;

using Floats = Pack<float, 4>;

// What a warp multiplies.
struct Operands {
  uint32_t input;   // of its group
  uint32_t second;  // its weights, or its pack of dy
  uint32_t zeros;
  const int* pixels;  // the offsets in the input
  const int* chunks;

  __device__ uint32_t at(int offset) const { return lesser(input + offset, zeros); }
};

// A warp's pack of outputs, at all pixels of the tile. A thread has every eighth pixel, and two of the
// outputs.
template <class T>
struct Outputs {
  static constexpr int kTiles = kTilePixels / 16;
  float sums[kTiles][4] = {};

  __device__ __forceinline__ void add(const Operands& from, int chunks) {
    const unsigned lane = lane_index();
    int pixels[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles; ++i) pixels[i] = from.pixels[i * 16 + lane % 16];
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; chunk += 2) {
      const bool both = chunk + 1 < chunks;
      const int offset = both || lane < 16 ? from.chunks[chunk + lane / 16] : kAbsent;
      const uint32_t weights = from.second + chunk * 128 + lane * 4;
      const auto first = load_shared<uint32_t>(weights),
                 second = load_shared<uint32_t>(both ? weights + 128 : from.zeros);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        uint32_t inputs[4];
        load_matrices<false>(inputs, from.at(pixels[i] + offset));
        multiply_add<T>(sums[i], inputs, first, second);
      }
    }
  }

  __device__ __forceinline__ void write(uint32_t to) const {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i)
      store_shared(to + i * 128 + lane_index() * 4,
                   rounded_pair<T>(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]));
  }
};

// A thread has every 32nd pixel, and all four outputs.
template <>
struct Outputs<float> {
  static constexpr int kPixels = kTilePixels / kWarp;
  Floats sums[kPixels] = {};

  __device__ __forceinline__ void add(const Operands& from, int chunks) {
    uint32_t pixels[kPixels];
#pragma unroll
    for (int i = 0; i < kPixels; ++i) pixels[i] = from.input + from.pixels[i * kWarp + lane_index()];
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const int offset = from.chunks[chunk];
      Floats weights[4];
#pragma unroll
      for (int k = 0; k < 4; ++k) weights[k] = load_shared<Floats>(from.second + (chunk * 4 + k) * 16);
#pragma unroll
      for (int i = 0; i < kPixels; ++i) {
        const auto x = load_shared<Floats>(pixels[i] + offset);
#pragma unroll
        for (int j = 0; j < 16; ++j)
          sums[i].at[j % 4] = fmaf(x.at[j / 4], weights[j % 4].at[j / 4], sums[i].at[j % 4]);
      }
    }
  }

  __device__ __forceinline__ void write(uint32_t to) const {
#pragma unroll
    for (int i = 0; i < kPixels; ++i) store_shared(to + (i * kWarp + lane_index()) * 16, sums[i]);
  }
};

// The gradients of the weights between a warp's pack of outputs and its chunks.
template <class T>
struct Gradients {
  static constexpr int kPairs = kMostSummedChunks / 2;
  float sums[kPairs][4] = {};

  __device__ __forceinline__ void add(const Operands& from, int chunks, int pixels) {
    const unsigned lane = lane_index();
#pragma unroll 1
    for (int first = 0; first < pixels; first += 32) {
      uint32_t dy[4];
      load_matrices<true>(
          dy, from.pixels[first + lane] == kAbsent ? from.zeros : from.second + (first + lane) * 16);
      const int* own = from.pixels + first + lane / 16 * 8 + lane % 8;
      const int places[2] = {own[0], own[16]};
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        if (2 * i >= chunks) break;
        const int offset = from.chunks[2 * i + lane / 8 % 2];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          uint32_t inputs[4];
          load_matrices<true>(inputs, from.at(places[half] + offset));
          multiply_add<T>(sums[i], inputs, dy[2 * half], dy[2 * half + 1]);
        }
      }
    }
  }

  // f(chunk, input, output, sum)
  template <class F>
  __device__ __forceinline__ void for_each(int chunks, const F& f) const {
#pragma unroll
    for (int i = 0; i < 4 * kPairs; ++i) {
      if (i / 2 < chunks) f(i / 2, lane_index() / 4, lane_index() % 4 * 2 + i % 2, sums[i / 4][i % 4]);
    }
  }
};

// A thread has a run of three chunks. The threads of a run share the pixels.
template <>
struct Gradients<float> {
  static constexpr int kRun = 3;
  float sums[kRun][16] = {};

  __device__ static int sharers(int chunks) { return kWarp / ((chunks + kRun - 1) / kRun); }

  __device__ __forceinline__ void add(const Operands& from, int chunks, int pixels) {
    const int step = sharers(chunks), run = lane_index() / step;
    uint32_t inputs[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) inputs[i] = from.input + from.chunks[lesser(run * kRun + i, chunks - 1)];
#pragma unroll 1
    for (int pixel = lane_index() - run * step; pixel < pixels; pixel += step) {
      const int offset = from.pixels[pixel];
      if (offset == kAbsent) continue;
      const auto dy = load_shared<Floats>(from.second + pixel * 16);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const auto x = load_shared<Floats>(inputs[i] + offset);
#pragma unroll
        for (int j = 0; j < 16; ++j) sums[i][j] = fmaf(x.at[j / 4], dy.at[j % 4], sums[i][j]);
      }
    }
  }

  template <class F>
  __device__ __forceinline__ void for_each(int chunks, const F& f) {
    const int step = sharers(chunks), run = lane_index() / step, rank = lane_index() - run * step;
#pragma unroll 1
    for (int distance = 1; distance < step; distance *= 2) {
#pragma unroll
      for (int i = 0; i < kRun * 16; ++i) {
        const float other = __shfl_down_sync(~0U, sums[i / 16][i % 16], distance);
        if (rank + distance < step) sums[i / 16][i % 16] += other;
      }
    }
#pragma unroll
    for (int i = 0; i < kRun * 16; ++i) {
      if (rank == 0 && run * kRun + i / 16 < chunks)
        f(run * kRun + i / 16, i % 16 / 4, i % 4, sums[i / 16][i % 16]);
    }
  }
};

// The output, or the input's gradient.
template <class T>
__global__ void __launch_bounds__(kBlock, 4) data_kernel(const __grid_constant__ GroupsPlan p) {
  constexpr int N = kPackSize<T>;
  __shared__ int pixels[kTilePixels], chunks[kMostStagedChunks], chunk_weights[kMostStagedChunks];
  unsigned tile = blockIdx.x, warp_group = warp_index();
  const int out_part = take_digit(tile, p.out.parts);
  const int bundle = take_digit(tile, p.bundles);
  const int column_phase = take_digit(tile, p.across.phases);
  const int row_phase = take_digit(tile, p.down.phases);
  const int warp_pack = take_digit(warp_group, p.out.staged_packs);
  Corners corners(p, tile, bundle, 0, out_part, row_phase, column_phase);
  const GroupsAxis::Phase &down = p.down.phase[row_phase], &across = p.across.phase[column_phase];
  const int taps = down.taps * across.taps, staged_packs = p.in.staged_packs.as_int();

  const uint32_t shared = dynamic_shared();
  const Operands from{shared + 16 * warp_group * staged_packs * p.in.pitch,
                      shared + p.second_offset + 16 * warp_index() * staged_packs * p.part_taps.as_int() * N,
                      shared + p.shared_bytes - 16, pixels, chunks};
  if (threadIdx.x == 0) store_shared(from.zeros, uint4{});
  for (int i = threadIdx.x; i < kTilePixels; i += blockDim.x)
    pixels[i] = i < p.out.pixels.as_int() ? first_input(p, Pixel(p.out, i)) : 0;
  for (int i = threadIdx.x; i < staged_packs * taps; i += blockDim.x) {
    const int pack = i / taps, r = i % taps / across.taps, s = i % across.taps;
    chunks[i] = chunk_offset(p, pack, r, s);
    chunk_weights[i] = pack * p.w.taps + (down.first_tap + r * p.down.tap_step) * p.w.columns +
                       across.first_tap + s * p.across.tap_step;
  }
  // A warp beyond the last group or pack works on that one, and its results are dropped.
  const int out_pack = lesser<int>(corners.out.group + warp_group, p.groups - 1) * p.out.packs +
                       lesser(corners.out.pack + warp_pack, p.out.packs - 1);
  Outputs<T> outputs;
  __syncthreads();
  await_earlier_kernels();
#pragma unroll 1
  for (int& first = corners.in.pack; first < p.in.packs && taps > 0; first += staged_packs) {
    const int count = lesser(staged_packs, p.in.packs - first) * taps;
    const uint4* weights =
        static_cast<const uint4*>(p.arranged) + (int64_t{out_pack} * p.in.packs + first) * p.w.taps * N;
    for (int i = lane_index(); i < count * N; i += kWarp)
      copy_pack(from.second + 16 * i, weights + chunk_weights[i / N] * N + i % N);
    stage<T>(p, p.in, corners.in, shared);
    await_staging();
    outputs.add(from, count);
    __syncthreads();
  }
  outputs.write(shared + 16 * warp_index() * p.out.pitch);
  __syncthreads();
  unstage<T>(p, p.out, corners.out, shared);
}

template <class T>
__global__ void __launch_bounds__(kBlock, 2) weight_kernel(const __grid_constant__ GroupsPlan p) {
  constexpr int N = kPackSize<T>;
  __shared__ int pixels[kTilePixels], chunks[kMostSummedChunks];
  unsigned worker = blockIdx.x, warp_group = warp_index();
  const int first_tap = take_digit(worker, p.tap_parts) * p.part_taps.as_int();
  const int in_part = take_digit(worker, p.in.parts);
  const int out_part = take_digit(worker, p.out.parts);
  const int bundle = take_digit(worker, p.bundles);
  const int warp_pack = take_digit(warp_group, p.out.staged_packs);
  const int staged_packs = p.in.staged_packs.as_int(), count = staged_packs * p.part_taps.as_int();

  const uint32_t shared = dynamic_shared();
  const Operands from{shared + 16 * warp_group * staged_packs * p.in.pitch,
                      shared + p.second_offset + 16 * warp_index() * p.out.pitch,
                      shared + p.shared_bytes - 16, pixels, chunks};
  if (threadIdx.x == 0) store_shared(from.zeros, uint4{});
  if (threadIdx.x < kMostSummedChunks) {
    unsigned pack = lesser<int>(threadIdx.x, count - 1);
    const int tap = lesser(first_tap + take_digit(pack, p.part_taps), p.w.taps - 1);
    chunks[threadIdx.x] = chunk_offset(p, pack, tap / p.w.columns, tap % p.w.columns);
  }
  Gradients<T> gradients;
  await_earlier_kernels();
#pragma unroll 1
  for (unsigned tile = worker; tile < static_cast<unsigned>(p.tiles); tile += p.workers) {
    const Corners corners(p, tile, bundle, in_part, out_part, 0, 0);
    stage<T>(p, p.in, corners.in, shared);
    stage<T>(p, p.out, corners.out, shared + p.second_offset);
    for (int i = threadIdx.x; i < kTilePixels; i += blockDim.x) {
      Pixel pixel(p.out, i);
      const int offset = first_input(p, pixel);
      pixels[i] = i < p.out.pixels.as_int() && pixel.move(p, p.out, corners.out) ? offset : kAbsent;
    }
    await_staging();
    gradients.add(from, count, p.out.pixels.as_int());
    __syncthreads();
  }

  const int group = bundle * p.bundle + static_cast<int>(warp_group);
  const int first_output = (out_part * p.out.staged_packs.as_int() + warp_pack) * N;
  float* sums = p.partial_sums + int64_t{worker} * p.groups * p.out.channels * p.w.channels * p.w.taps;
  gradients.for_each(count, [&](unsigned chunk, int input, int output, float sum) {
    const int tap = first_tap + take_digit(chunk, p.part_taps);
    const int place =
        p.w.place(group, first_output + output, (in_part * staged_packs + chunk) * N + input, tap);
    if (group < p.groups && tap < p.w.taps && place >= 0) sums[place] = sum;
  });
}

// Writes GroupsPlan::arranged.
template <class T>
struct Arrangement {
  T* arranged;
  const T* w;
  GroupsFilters filters;
  Divisor taps, in_packs, out_packs;
  bool of_input;

  __device__ void operator()(int64_t i) const {
    constexpr int N = kPackSize<T>;
    auto group = static_cast<unsigned>(i / (N * N));
    const int tap = take_digit(group, taps);
    const int input = take_digit(group, in_packs) * N + static_cast<int>(i % N);
    const int output = take_digit(group, out_packs) * N + static_cast<int>(i / N % N);
    const int place = filters.place(group, of_input ? input : output, of_input ? output : input, tap);
    arranged[i] = place >= 0 ? w[place] : T{};
  }
};

template <class T>
void run_data_pass(ConvolutionPass pass, const Convolution& p, GroupsPlan plan) {
  const bool of_input = pass == ConvolutionPass::InputGradient;
  const Tensor arranged =
      empty({plan.groups, plan.out.packs, plan.in.packs, plan.w.taps, kPackSize<T>, kPackSize<T>},
            {p.w.dtype(), Device::CUDA});
  launch_kernel(for_each_kernel<Arrangement<T>>, ceil_div(arranged.numel(), kBlock), arranged.numel(),
                {write<T>(arranged), read<T>(p.w), plan.w, Divisor(plan.w.taps), Divisor(plan.in.packs),
                 Divisor(plan.out.packs), of_input});
  plan.arranged = read_bytes(arranged);
  plan.in.data = const_cast<void*>(read_bytes(of_input ? p.y : p.x));
  plan.out.data = write_bytes(of_input ? p.x : p.y);
  const int64_t blocks = plan.out.parts.value() * plan.bundles.value() * plan.across.phases.value() *
                         plan.down.phases.value() * plan.tiles;
  launch_kernel(data_kernel<T>, Grid(blocks, plan.shared_bytes, plan.warps * kWarp), plan);
  if (plan.w.merged > 1) mend_stray_nans(pass, p);
}

template <class T>
void run_weight_pass(const Convolution& p, GroupsPlan plan) {
  Grid grid(plan.tap_parts.value() * plan.in.parts.value() * plan.out.parts.value() * plan.bundles.value(),
            plan.shared_bytes, plan.warps * kWarp);
  const int64_t most_workers = std::max<int64_t>(
      resident_blocks(reinterpret_cast<const void*>(weight_kernel<T>), grid) / grid.blocks, 1);
  plan.workers = static_cast<int>(even_part(plan.tiles, most_workers));
  grid.blocks *= plan.workers;
  const Tensor sums = empty({plan.workers, 1, p.w.numel()}, {DType::Float32, Device::CUDA});
  plan.in.data = const_cast<void*>(read_bytes(p.x));
  plan.out.data = const_cast<void*>(read_bytes(p.y));
  plan.partial_sums = write<float>(sums);
  launch_kernel(weight_kernel<T>, grid, plan);
  add_filter_sums(p.w, sums, false);
}

}  // namespace
}  // namespace groups

bool can_convolve_groups(ConvolutionPass pass, const Convolution& p) {
  return p.groups > 1 && p.w.size(1) > 1 && (size_of(p.x.dtype()) > 2 || has_tensor_cores()) &&
         plan_groups(pass, p).has_value();
}

void convolve_groups(ConvolutionPass pass, const Convolution& problem) {
  static LaunchCounter launches("GPU groups");
  launches.add();
  const GroupsPlan plan = plan_groups(pass, problem).value();
  with_short_float(problem.x.dtype(), [&]<class T>(T) {
    if (pass == ConvolutionPass::WeightGradient) return groups::run_weight_pass<T>(problem, plan);
    groups::run_data_pass<T>(pass, problem, plan);
  });
}

}  // namespace ballast::detail
