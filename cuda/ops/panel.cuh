#pragma once

#include <ballast/cuda/ops/half_pairs.cuh>
#include <ballast/cuda/ops/tensor_cores.cuh>

namespace ballast::detail {

// The layout of a row-major matrix of half-precision values in shared memory, kPacks packs of eight to a row.
// Each of eight adjacent rows has its packs in another order, so that their first ones lie in different
// banks.
template <int kPacks>
struct Panel {
  static_assert(kPacks == 8 || kPacks == 16);
  static constexpr uint32_t kRowBytes = kPacks * 16;

  // In bytes from the panel's start, which is a multiple of a row's.
  __device__ static uint32_t at(unsigned row, unsigned pack) {
    return row * kRowBytes + (pack ^ row % 8) * 16;
  }

  // This thread's row of the 16x16 values from `row` and `column` on. Their four 8x8 matrices come down first
  // for a left operand, and for a right one that is transposed as it is loaded. Otherwise they come across
  // first.
  __device__ static uint32_t down_first(unsigned row, unsigned column = 0) {
    return at(row + lane_index() % 16, column / 8 + lane_index() / 16);
  }
  __device__ static uint32_t across_first(unsigned row, unsigned column = 0) {
    return at(row + lane_index() % 8 + lane_index() / 16 * 8, column / 8 + lane_index() / 8 % 2);
  }

  // An address that lies a multiple of 8 rows further down, and `packs` further on. Those must have no bit in
  // common with the pack that it names.
  __device__ static uint32_t moved(uint32_t address, int rows, int packs) {
    return (address ^ packs * 16) + rows * kRowBytes;
  }
};

}  // namespace ballast::detail
