#pragma once

#include <ballast/core/runtime/runtime.h>
#include <ballast/core/runtime/side_streams.h>
#include <ballast/cuda/runtime/card_limits.h>
#include <ballast/cuda/stream.h>

namespace ballast::detail {

// See gpu_client.h.
struct StreamSet {
  cudaStream_t streams[1 + kSideStreams] = {};  // the main one first
  cudaEvent_t handover = nullptr;               // used under the lock of the set's SideJobs
};

// What the process holds on its GPU. It is made on first use and never destroyed, because static destructors
// may run after the CUDA runtime has shut down.
struct CudaContext {
  int ordinal = 0;
  cudaDeviceProp properties{};
  cudaStream_t timing_stream = nullptr;  // for timing convolution plans, which must run even during a capture
  void* mailboxes = nullptr;             // see mailbox.cuh

  // Where this thread's work is queued now.
  const StreamSet& stream_set() const;
  cudaStream_t stream() const { return stream_set().streams[1 + current_stream()]; }

  // Also makes the GPU current on the calling thread.
  static const CudaContext& get();
};

// A stream of the highest priority.
cudaStream_t make_urgent_stream(const char* op);

std::unique_ptr<Staging> make_cuda_staging(int64_t bytes);

}  // namespace ballast::detail
