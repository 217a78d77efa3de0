#pragma once

#include <ballast/cuda/executor/tiling.h>

// The host's side of the channel passes, which is the same for all ops. Kernels and ops are given by address.
namespace ballast::detail {

// `adder` is the kernel that adds up the sums of the chunks.
void launch_stream_pass(const ChannelGeometry& geometry, const PassTraits& traits, const void* kernel,
                        const void* adder, const void* op);

// Returns false if it has done nothing, and the two ops should be streamed. The kernel has `scratch_bytes` of
// shared memory beside its stages.
bool launch_resident_pass(const ChannelGeometry& geometry, const PassTraits& traits, int scratch_bytes,
                          int stage_bytes, const void* kernel, const void* first, const void* second);

}  // namespace ballast::detail
