#pragma once

#include <ballast/cuda/runtime/card_limits.h>
#include <ballast/cuda/stream.h>

#include <cstdint>

// The host's side of a launch, which is the same for all kernels.
namespace ballast::detail {

struct Faults;

constexpr int kBlock = 256;
constexpr int kWarp = 32;

struct Grid {
  Grid(int64_t count, int shared = 0, int size = kBlock)
      : blocks(count), shared_bytes(shared), threads(size) {}
  int64_t blocks;
  int shared_bytes;
  int threads;
  bool together = false;  // all blocks must be running at once
};

// How many threads should share a loop of `items`, each taking about `share`: part of a warp, or a block.
int team_size(int64_t items, int share);

// On the current stream. The kernel must begin with await_earlier_kernels(), since it may start early.
bool launch_grid(const void* kernel, const Grid& grid, const void** arguments);
// How many such blocks the card runs at once.
int64_t resident_blocks(const void* kernel, const Grid& grid);

// On the device.
Faults* device_faults();
void* device_mailboxes();

}  // namespace ballast::detail
