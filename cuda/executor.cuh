#pragma once

#include <ballast/cuda/channel_pass.cuh>
#include <ballast/cuda/launch.cuh>

namespace ballast::detail {

template <class F>
__global__ void __launch_bounds__(kBlock) for_each_kernel(int64_t count, const __grid_constant__ F f) {
  const int64_t i = int64_t{blockIdx.x} * kBlock + threadIdx.x;
  if (i < count) f(i);
}

template <class F>
__global__ void __launch_bounds__(kBlock)
    for_each_team_kernel(int64_t count, int size, const __grid_constant__ F f) {
  if (size == kBlock) return f(int64_t{blockIdx.x}, BlockTeam{});
  const int64_t i = int64_t{blockIdx.x} * (kBlock / size) + threadIdx.x / size;
  if (i < count) f(i, WarpTeam(size));
}

// Runs kernels on the GPU's stream; see core/kernels/kernel.h.
struct CudaExecutor {
  static constexpr int64_t kScratchBytes = int64_t{256} << 20;  // im2col's patches

  template <class F>
  static void for_each(int64_t count, const F& f) {
    launch(for_each_kernel<F>, ceil_div(count, kBlock), count, f);
  }

  template <class F>
  static void for_each_team(int64_t count, int64_t length, const F& f) {
    const int size = team_size(length, 2);
    launch(for_each_team_kernel<F>, ceil_div(count, kBlock / size), count, size, f);
  }

  template <class Op>
  static void channel_pass(const ChannelGeometry& geometry, const Op& op) {
    launch_channel_pass(geometry, op);
  }

  static Faults* faults() { return CudaContext::get().faults; }
};

}  // namespace ballast::detail
