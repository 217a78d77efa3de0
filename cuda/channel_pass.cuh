#pragma once

#include <ballast/core/kernels/channel_op.h>
#include <ballast/cuda/launch.cuh>

// The kernels under every per-channel op; see core/kernels/channel_op.h.
//
// A thread keeps to its channels, so their constants and sums stay in registers while it streams 16-byte
// packs. A block takes a tile of channels, and a tile's values are dealt out over enough blocks (chunks) to
// fill the card whatever the number of channels. Chunks leave partial sums, which a second kernel adds in a
// fixed order.
namespace ballast::detail {

struct PassPlan {
  ChannelGeometry geometry;
  int64_t items = 0;  // packs per lane set: rows if inner is 1, otherwise packs per channel
  int team = 1;       // threads of a block that share a channel
  int width = 1;      // teams per block
  int64_t tiles = 1;
  int64_t chunks = 1;
  Divisor packs_per_plane{};
  double* partials = nullptr;  // [channel, sum, chunk]
};

template <class Op>
struct LaneSums {
  double at[Op::kSums > 0 ? Op::kSums : 1];
};

// Not inlined: it runs once per channel, and would otherwise be compiled once per lane of a pack.
template <class Op>
__device__ __noinline__ void deliver(const Op& op, const PassPlan& plan, int64_t channel, int64_t chunk,
                                     LaneSums<Op> sums) {
  if (plan.chunks == 1) return op.finish(channel, sums.at);
  for (int k = 0; k < Op::kSums; ++k)
    plan.partials[(channel * Op::kSums + k) * plan.chunks + chunk] = sums.at[k];
}

// Streams the packs first, first + stride, ... and returns their number. A pack spans kLanes channels, or
// lies in one. Several loads are issued before the first is used, since bandwidth is bytes in flight over
// latency.
template <int N, int kLanes, class Op, class Offset>
__device__ __forceinline__ int64_t sweep(const Op& op, typename Op::Lane (&lanes)[kLanes], int64_t first,
                                         int64_t stride, int64_t items, Offset offset_of) {
  using T = typename Op::Element;
  constexpr int kDepth = Op::kInputs == 1 || N == 1 ? 4 : 2;
  int64_t count = 0;
  for (int64_t item = first; item < items; item += kDepth * stride) {
    Pack<T, N> packs[kDepth][Op::kInputs] = {};
    int64_t offsets[kDepth];
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      offsets[d] = offset_of(item + d * stride);
#pragma unroll
      for (int k = 0; k < Op::kInputs; ++k) {
        if (item + d * stride < items && op.inputs[k] != nullptr)
          packs[d][k] = load<N>(op.inputs[k] + offsets[d]);
      }
    }
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      const int64_t here = item + d * stride;
      if (here >= items) break;
      Pack<T, N> results[Op::kOutputs > 0 ? Op::kOutputs : 1];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        Wide<T> in[Op::kInputs];
        Wide<T> out[Op::kOutputs > 0 ? Op::kOutputs : 1];
#pragma unroll
        for (int k = 0; k < Op::kInputs; ++k) in[k] = widen(packs[d][k].at[i]);
        op.step(lanes[i % kLanes], in, out, kLanes == N ? here : here * N + i);
#pragma unroll
        for (int k = 0; k < Op::kOutputs; ++k) results[k].at[i] = convert<T>(out[k]);
      }
#pragma unroll
      for (int k = 0; k < Op::kOutputs; ++k) {
        if (op.outputs[k] != nullptr) store(op.outputs[k] + offsets[d], results[k]);
      }
      ++count;
    }
  }
  return count;
}

// Channels are adjacent in memory (inner is 1): `width` threads cover a tile's part of a row, `team` rows at
// once.
template <int N, class Op>
__global__ void __launch_bounds__(kBlock, 2)
    rows_kernel(const __grid_constant__ Op op, const __grid_constant__ PassPlan plan) {
  const int64_t channels = plan.geometry.channels;
  const int column = static_cast<int>(threadIdx.x) % plan.width;
  const int rank = static_cast<int>(threadIdx.x) / plan.width;
  const auto tiles = static_cast<unsigned>(plan.tiles);
  const auto chunks = static_cast<unsigned>(plan.chunks);
  const int64_t chunk = blockIdx.x / tiles % chunks;
  const int64_t batch = blockIdx.x / tiles / chunks;
  const int64_t within = (int64_t{blockIdx.x % tiles} * plan.width + column) * N;
  const int64_t channel = batch * channels + within;
  const int64_t start = batch * plan.items * channels + within;
  const int64_t first = chunk * plan.team + rank;
  const bool present = within < channels && rank < plan.team;
  LaneSums<Op> sums[N] = {};
  if (present && first < plan.items) {
    typename Op::Lane lanes[N];
#pragma unroll
    for (int i = 0; i < N; ++i) lanes[i] = op.open(channel + i, start + first * channels + i);
    [[maybe_unused]] const int64_t count = sweep<N>(op, lanes, first, plan.chunks * plan.team, plan.items,
                                                    [&](int64_t row) { return start + row * channels; });
    if constexpr (Op::kSums > 0) {
#pragma unroll
      for (int i = 0; i < N; ++i) op.close(lanes[i], channel + i, count, sums[i].at);
    }
  }
  if constexpr (Op::kSums > 0) {
    // A tree over the rows of the block. Thread (column, i) ends up with lane i of its column, if it exists.
    __shared__ double shared[N][kBlock];
    const bool spread = plan.team >= N;
    LaneSums<Op> mine{};
#pragma unroll
    for (int k = 0; k < Op::kSums; ++k) {
#pragma unroll
      for (int i = 0; i < N; ++i) shared[i][threadIdx.x] = sums[i].at[k];
      __syncthreads();
      for (int live = plan.team; live > 1;) {
        const int kept = (live + 1) / 2;
        if (rank + kept < live) {
#pragma unroll
          for (int i = 0; i < N; ++i) shared[i][threadIdx.x] += shared[i][threadIdx.x + kept * plan.width];
        }
        live = kept;
        __syncthreads();
      }
      if (spread) {
        mine.at[k] = shared[rank % N][column];
      } else {
#pragma unroll
        for (int i = 0; i < N; ++i) sums[i].at[k] = shared[i][column];
      }
      __syncthreads();
    }
    if (spread) {
      if (present && rank < N) deliver(op, plan, channel + rank, chunk, mine);
    } else if (present && rank == 0) {
#pragma unroll
      for (int i = 0; i < N; ++i) deliver(op, plan, channel + i, chunk, sums[i]);
    }
  }
}

// A channel is a set of contiguous planes (inner is above 1): a team of adjacent threads walks through them.
template <int N, class Op>
__global__ void __launch_bounds__(kBlock, 2)
    planes_kernel(const __grid_constant__ Op op, const __grid_constant__ PassPlan plan) {
  const auto tiles = static_cast<unsigned>(plan.tiles);
  const int rank = static_cast<int>(threadIdx.x) % plan.team;
  const int64_t channel = int64_t{blockIdx.x % tiles} * plan.width + threadIdx.x / plan.team;
  const int64_t chunk = blockIdx.x / tiles;
  if (channel >= plan.geometry.channels) return;
  const auto offset_of = [&](int64_t item) {
    const auto [outer, pack] = plan.packs_per_plane.divide(item);
    return (outer * plan.geometry.channels + channel) * plan.geometry.inner + pack * N;
  };
  const int64_t first = chunk * plan.team + rank;
  LaneSums<Op> sums{};
  if (first < plan.items) {
    typename Op::Lane lane[1] = {op.open(channel, offset_of(first))};
    [[maybe_unused]] const int64_t count =
        sweep<N>(op, lane, first, plan.chunks * plan.team, plan.items, offset_of);
    if constexpr (Op::kSums > 0) op.close(lane[0], channel, count * N, sums.at);
  }
  if constexpr (Op::kSums > 0) {
#pragma unroll
    for (double& sum : sums.at) {
      sum = plan.team == kBlock ? BlockTeam{}.reduce(sum, Plus{}) : WarpTeam(plan.team).reduce(sum, Plus{});
    }
    if (rank == 0) deliver(op, plan, channel, chunk, sums);
  }
}

// A warp adds one channel's partial sums.
template <class Op>
__global__ void __launch_bounds__(kBlock)
    finish_kernel(const __grid_constant__ Op op, const __grid_constant__ PassPlan plan) {
  const int64_t channel = int64_t{blockIdx.x} * (kBlock / kWarp) + threadIdx.x / kWarp;
  if (channel >= plan.geometry.batches * plan.geometry.channels) return;
  const WarpTeam team(kWarp);
  LaneSums<Op> sums{};
  for (int64_t chunk = team.rank; chunk < plan.chunks; chunk += kWarp) {
#pragma unroll
    for (int k = 0; k < Op::kSums; ++k)
      sums.at[k] += plan.partials[(channel * Op::kSums + k) * plan.chunks + chunk];
  }
#pragma unroll
  for (double& sum : sums.at) sum = team.reduce(sum, Plus{});
  if (team.rank == 0) op.finish(channel, sums.at);
}

// Cuts a pass into blocks, for a card that holds `resident` of them at once.
PassPlan plan_pass(const ChannelGeometry& geometry, int pack, bool has_sums, int64_t resident);

template <int N, class Op>
void launch_packed_pass(const ChannelGeometry& geometry, const Op& op) {
  const bool rows = geometry.inner == 1;
  const auto kernel = rows ? rows_kernel<N, Op> : planes_kernel<N, Op>;
  static int blocks_per_multiprocessor[2] = {};
  int& fitting = blocks_per_multiprocessor[rows];
  const CudaContext& context = CudaContext::get();
  if (fitting == 0)
    check_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&fitting, kernel, kBlock, 0), "launch");
  PassPlan plan =
      plan_pass(geometry, N, Op::kSums > 0, int64_t{fitting} * context.properties.multiProcessorCount);
  const int64_t channels = geometry.batches * geometry.channels;
  Tensor partials;
  if (Op::kSums > 0 && plan.chunks > 1)
    partials = empty({channels, Op::kSums, plan.chunks}, {DType::Float64, Device::CUDA});
  plan.partials = write<double>(partials);
  launch(kernel, geometry.batches * plan.tiles * plan.chunks, op, plan);
  if constexpr (Op::kSums > 0) {
    if (plan.chunks > 1) launch(finish_kernel<Op>, ceil_div(channels, kBlock / kWarp), op, plan);
  }
}

template <class Op>
void launch_channel_pass(const ChannelGeometry& geometry, const Op& op) {
  using T = typename Op::Element;
  bool packable = (geometry.inner == 1 ? geometry.channels : geometry.inner) % kPackSize<T> == 0;
  for (const T* input : op.inputs) packable = packable && aligned(input);
  for (const T* output : op.outputs) packable = packable && aligned(output);
  with_pack_size<T>(packable, [&](auto pack) { launch_packed_pass<decltype(pack)::value>(geometry, op); });
}

}  // namespace ballast::detail
