#include <ballast/core/base/message.h>
#include <ballast/cuda/executor/grid.h>
#include <ballast/cuda/runtime/context.h>
#include <ballast/cuda/runtime/device_faults.h>

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>

namespace ballast::detail {
namespace {

struct KernelFacts {
  bool awaits;        // it was compiled for Hopper or later
  int allowed_bytes;  // of shared memory; it only rises, since another thread may be about to launch with
                      // more
  std::map<std::pair<int, int>, int> blocks{};  // on a multiprocessor, by their threads and shared bytes
};

// Lets the kernel have the grid's shared memory, and then calls f with its facts.
template <class F>
auto with_facts(const void* kernel, const Grid& grid, const F& f) {
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::map<const void*, KernelFacts>;
  CudaContext::get();
  const std::lock_guard lock(mutex);
  auto entry = known.find(kernel);
  if (entry == known.end()) {
    cudaFuncAttributes attributes{};
    check_cuda(cudaFuncGetAttributes(&attributes, kernel), "launch");
    entry =
        known.emplace(kernel, KernelFacts{attributes.ptxVersion >= 90, attributes.maxDynamicSharedSizeBytes})
            .first;
  }
  KernelFacts& facts = entry->second;
  if (grid.shared_bytes > facts.allowed_bytes) {
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes),
               "launch");
    facts.allowed_bytes = grid.shared_bytes;
  }
  return f(facts);
}

}  // namespace

int team_size(int64_t items, int share) {
  if (items >= int64_t{kBlock} * share) return kBlock;
  int size = 1;
  while (size < kWarp && int64_t{size} * share < items) size *= 2;
  return size;
}

bool launch_grid(const void* kernel, const Grid& grid, const void** arguments) {
  if (grid.blocks == 0) return true;
  expect(grid.blocks <= INT32_MAX, "launch", "expected at most 2^31 - 1 blocks, got ", grid.blocks);
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config{dim3(static_cast<unsigned>(grid.blocks)),
                            dim3(grid.threads),
                            static_cast<size_t>(grid.shared_bytes),
                            CudaContext::get().stream(),
                            attributes,
                            0};
  if (grid.together) {
    attributes[config.numAttrs].id = cudaLaunchAttributeCooperative;
    attributes[config.numAttrs++].val.cooperative = 1;
  }
  if (with_facts(kernel, grid, std::mem_fn(&KernelFacts::awaits)) && card_limits().overlap_launches) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaError_t status = cudaLaunchKernelExC(&config, kernel, const_cast<void**>(arguments));
  if (status == cudaErrorCooperativeLaunchTooLarge) return cudaGetLastError(), false;
  check_cuda(status, "launch");
  return true;
}

int64_t resident_blocks(const void* kernel, const Grid& grid) {
  return with_facts(kernel, grid, [&](KernelFacts& facts) {
    int& count = facts.blocks[{grid.threads, grid.shared_bytes}];
    if (count == 0)
      check_cuda(
          cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, kernel, grid.threads, grid.shared_bytes),
          "launch");
    return int64_t{std::max(count, 1)} * card_limits().multiprocessors;
  });
}

Faults* device_faults() { return current_fault_place(); }

void* device_mailboxes() { return CudaContext::get().mailboxes; }

}  // namespace ballast::detail
