#pragma once

#include <ballast/core/backend/runtime.h>
#include <ballast/core/detail/lanes.h>
#include <ballast/cuda/card_limits.h>
#include <ballast/cuda/stream.h>

namespace ballast::detail {

// What the process holds on its GPU. It is made on first use and never destroyed, because static destructors
// may run after the CUDA runtime has shut down.
struct CudaContext {
  int ordinal = 0;
  cudaDeviceProp properties{};
  mutable cudaStream_t stream = nullptr;  // that of the lane in use
  mutable int lane = kMainLane;
  cudaStream_t lane_streams[1 + kLanes] = {};  // the main one first
  cudaEvent_t handover = nullptr;
  cudaStream_t side_stream = nullptr;  // for timing convolution plans, which must run even during a capture
  Faults* faults = nullptr;            // on the device
  Faults* faults_on_host = nullptr;    // pinned

  void* mailboxes = nullptr;  // see mailbox.cuh
  static constexpr int kMailboxBytesPerMultiprocessor = 2 * 3 * 256 * 8;

  // Also makes the GPU current on the calling thread.
  static const CudaContext& get();
};

std::unique_ptr<Staging> make_cuda_staging(int64_t bytes);

}  // namespace ballast::detail
