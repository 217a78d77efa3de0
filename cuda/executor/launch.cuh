#pragma once

#include <ballast/core/kernels/kernel.h>
#include <ballast/cuda/executor/grid.h>
#include <ballast/cuda/executor/tiling.h>

namespace ballast::detail {

// Every kernel begins with this. It may have been started early, which hides the gap between two launches.
__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Returns false if the blocks of a grid cannot run together.
template <class... Parameters>
bool launch_kernel(void (*kernel)(Parameters...), const Grid& grid,
                   const std::type_identity_t<Parameters>&... arguments) {
  const void* addresses[] = {&arguments...};
  return launch_grid(reinterpret_cast<const void*>(kernel), grid, addresses);
}

// As with_float_type(), for kernels that never get float64.
template <class F>
void with_short_float(DType dtype, const F& f) {
  with_float_type(dtype, [&]<class T>(T value) {
    if constexpr (!std::is_same_v<T, double>) f(value);
  });
}

__device__ __forceinline__ unsigned lane_index() { return threadIdx.x % kWarp; }
__device__ __forceinline__ unsigned warp_index() { return threadIdx.x / kWarp; }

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
#pragma unroll 1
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

// Part of a warp, or a whole block.
struct AnyTeam : WarpTeam {
  using WarpTeam::WarpTeam;

  template <class V, class Combine>
  __device__ V reduce(V value, Combine combine) const {
    constexpr int kWarps = kBlock / kWarp;
    __shared__ V warps[kWarps];
    value = WarpTeam(lesser(size, kWarp)).reduce(value, combine);
    if (size != kBlock) return value;
    if (rank % kWarp == 0) warps[rank / kWarp] = value;
    __syncthreads();
    value = WarpTeam(kWarps).reduce(warps[rank % kWarps], combine);
    __syncthreads();
    return value;
  }
};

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
  const int64_t i = int64_t{blockIdx.x} * (kBlock / size) + threadIdx.x / size;
  if (i < count) f(i, AnyTeam(size));
}

template <class F>
void launch_teams(int64_t count, int64_t length, const F& f) {
  const int size = team_size(length, 2);
  launch_kernel(for_each_team_kernel<F>, ceil_div(count, kBlock / size), count, size, f);
}

}  // namespace ballast::detail
