#pragma once

#include <ballast/core/kernels/words.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/cuda/ops/panel.cuh>
#include <ballast/cuda/ops/tensor_products.h>

// What the two products of core/backend/row_products.h share. A block computes a tile of 128x128, and takes
// the inner axis in steps of 64. The steps pass through a ring of stages in shared memory, each of two
// panels.
namespace ballast::detail {

constexpr int kTileSide = 128;
constexpr int kStepLength = 64;
constexpr int kPanelBytes = kTileSide * kStepLength * 2;
constexpr int kColumnProductBytes = 4 * (2 * kPanelBytes + kPanelBytes / 4);

// PixelRows as kernels see them. Places are counted in packs, so they fit 32 bits.
struct RowsInMemory {
  uint4* data = nullptr;
  unsigned packs = 0;  // in a row
  bool skips = false;
  Divisor across, down;                                    // of the pixels that are met
  unsigned image_step = 0, row_step = 0, column_step = 0;  // in pixels

  RowsInMemory() = default;
  RowsInMemory(const void* memory, int64_t width)
      : data(static_cast<uint4*>(const_cast<void*>(memory))), packs(static_cast<unsigned>(width / 8)) {}
  RowsInMemory(const void* memory, const PixelRows& rows) : RowsInMemory(memory, rows.width()) {
    skips = rows.stride != Size2(1);
    across = Divisor(rows.shape()[3]);
    down = Divisor(rows.shape()[2]);
    image_step = static_cast<unsigned>(rows.x.shape().numel(2));
    row_step = static_cast<unsigned>(rows.stride.height * rows.x.size(3));
    column_step = static_cast<unsigned>(rows.stride.width);
  }

  __device__ __forceinline__ unsigned pixel_met(unsigned row) const {
    const unsigned line = across.quotient(row);
    const unsigned image = down.quotient(line);
    return image * image_step + (line - image * down.as_unsigned()) * row_step +
           (row - line * across.as_unsigned()) * column_step;
  }

  // Starts to copy one pack of kCount rows, 32 apart. Those from `limit` on become zeros.
  template <int kCount, uint32_t kRowBytes>
  __device__ __forceinline__ void fetch(uint32_t to, unsigned row, unsigned pack, unsigned limit) const {
    if (skips) {
#pragma unroll 1
      for (unsigned i = 0; i < kCount * 32; i += 32)
        copy_pack(to + i * kRowBytes, data + (pixel_met(row + i) * packs + pack), row + i < limit);
    } else {
      fetch_adjacent<kCount, kRowBytes>(to, row, pack, limit);
    }
  }

  template <int kCount, uint32_t kRowBytes>
  __device__ __forceinline__ void fetch_adjacent(uint32_t to, unsigned row, unsigned pack,
                                                 unsigned limit) const {
#pragma unroll
    for (unsigned i = 0; i < kCount * 32; i += 32)
      copy_pack(to + i * kRowBytes, data + ((row + i) * packs + pack), row + i < limit);
  }
};

}  // namespace ballast::detail
