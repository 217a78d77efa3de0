#pragma once

#include <ballast/core/detail/check.h>
#include <ballast/core/kernels/kernel.h>
#include <ballast/cuda/context.h>

#include <cub/block/block_reduce.cuh>

namespace ballast::detail {

constexpr int kBlock = 256;
constexpr int kWarp = 32;

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, const Arguments&... arguments) {
  if (blocks == 0) return;
  expect(blocks <= INT32_MAX, "launch", "expected at most 2^31 - 1 blocks, got ", blocks);
  kernel<<<static_cast<unsigned>(blocks), kBlock, 0, CudaContext::get().stream>>>(arguments...);
  check_cuda(cudaGetLastError(), "launch");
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

}  // namespace ballast::detail
