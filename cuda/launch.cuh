#pragma once

#include <ballast/core/detail/check.h>
#include <ballast/core/kernels/kernel.h>
#include <ballast/cuda/context.h>
#include <ballast/cuda/tiling.h>

#include <cub/block/block_reduce.cuh>

namespace ballast::detail {

// Every kernel begins with this. It may have been started early, which hides the gap between two launches.
__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

struct Grid {
  Grid(int64_t count, int shared = 0, bool at_once = false)
      : blocks(count), shared_bytes(shared), together(at_once) {}
  int64_t blocks;
  int shared_bytes;
  bool together;  // all blocks must be running at once
};

// Returns false if the blocks of a grid cannot run together.
template <class... Parameters, class... Arguments>
bool launch(void (*kernel)(Parameters...), const Grid& grid, const Arguments&... arguments) {
  if (grid.blocks == 0) return true;
  expect(grid.blocks <= INT32_MAX, "launch", "expected at most 2^31 - 1 blocks, got ", grid.blocks);
  constexpr int kArchitectures[] = {__CUDA_ARCH_LIST__};
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config{dim3(static_cast<unsigned>(grid.blocks)),
                            dim3(kBlock),
                            static_cast<size_t>(grid.shared_bytes),
                            CudaContext::get().stream,
                            attributes,
                            0};
  if (grid.together) {
    attributes[config.numAttrs].id = cudaLaunchAttributeCooperative;
    attributes[config.numAttrs++].val.cooperative = 1;
  }
  if (kArchitectures[0] >= 900 && card_limits().overlap_launches) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaError_t status = cudaLaunchKernelEx(&config, kernel, arguments...);
  if (status == cudaErrorCooperativeLaunchTooLarge) return cudaGetLastError(), false;
  check_cuda(status, "launch");
  return true;
}

// `size` adjacent threads of a warp, a power of two. All of them must call reduce().
struct WarpTeam {
  int size;
  int rank;

  __device__ explicit WarpTeam(int threads)
      : size(threads), rank(static_cast<int>(threadIdx.x) & (threads - 1)) {}

  template <class V, class Combine>
  __device__ V reduce(V value, Combine combine) const {
    struct Words {
      unsigned at[sizeof(V) / 4];
    };
    const unsigned members = (~0U >> (kWarp - size)) << (threadIdx.x % kWarp - rank);
    for (int distance = size / 2; distance > 0; distance /= 2) {
      auto words = same_bits<Words>(value);
      for (unsigned& word : words.at) word = __shfl_xor_sync(members, word, distance);
      const V other = same_bits<V>(words);
      value =
          (rank & distance) == 0 ? combine(value, other) : combine(other, value);  // the same bits for both
    }
    return value;
  }
};

// A whole block.
struct BlockTeam {
  static constexpr int size = kBlock;
  int rank = static_cast<int>(threadIdx.x);

  template <class V, class Combine>
  __device__ V reduce(V value, Combine combine) const {
    using Reduce = cub::BlockReduce<V, kBlock>;
    __shared__ typename Reduce::TempStorage scratch;
    __shared__ V result;
    value = Reduce(scratch).Reduce(value, combine);
    if (rank == 0) result = value;
    __syncthreads();
    value = result;
    __syncthreads();
    return value;
  }
};

// How many threads should share a loop of `items`, each taking about `share`: part of a warp, or a block.
inline int team_size(int64_t items, int share) {
  if (items >= int64_t{kBlock} * share) return kBlock;
  int size = 1;
  while (size < kWarp && int64_t{size} * share < items) size *= 2;
  return size;
}

template <class F>
__global__ void __launch_bounds__(kBlock) for_each_kernel(int64_t count, const __grid_constant__ F f) {
  await_earlier_kernels();
  const int64_t i = int64_t{blockIdx.x} * kBlock + threadIdx.x;
  if (i < count) f(i);
}

template <class F>
__global__ void __launch_bounds__(kBlock)
    for_each_team_kernel(int64_t count, int size, const __grid_constant__ F f) {
  await_earlier_kernels();
  if (size == kBlock) return f(int64_t{blockIdx.x}, BlockTeam{});
  const int64_t i = int64_t{blockIdx.x} * (kBlock / size) + threadIdx.x / size;
  if (i < count) f(i, WarpTeam(size));
}

template <class F>
void launch_teams(int64_t count, int64_t length, const F& f) {
  const int size = team_size(length, 2);
  launch(for_each_team_kernel<F>, ceil_div(count, kBlock / size), count, size, f);
}

}  // namespace ballast::detail
