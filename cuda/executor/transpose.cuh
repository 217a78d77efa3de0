#pragma once

#include <ballast/core/kernels/transpose.h>
#include <ballast/cuda/executor/executor.cuh>

// A block reads a tile along its rows into shared memory, and writes it along its columns.
namespace ballast::detail {

// A tile has 2^kShift elements, and sides that are powers of two.
struct TransposeTiles {
  static constexpr int kShift = 12;
  static constexpr int kPerThread = (1 << kShift) / kBlock;

  int row_shift = 0;
  int pitch = 0;  // in shared memory, padded so that a warp's reads down the columns meet no bank twice
  Divisor down, across;

  // Takes the shape that needs the fewest tiles, and of those the squarest. A side is at least a warp long,
  // or covers the matrix.
  explicit TransposeTiles(const Transposition& t) {
    for (const int shift : {6, 5, 7, 4, 8, 3, 9, 2, 10, 1, 11}) {
      const int64_t rows = 1 << shift;
      const int64_t columns = 1 << (kShift - shift);
      if (rows < lesser<int64_t>(t.rows, kWarp) || columns < lesser<int64_t>(t.columns, kWarp)) continue;
      if (row_shift != 0 && ceil_div(t.rows, rows) * ceil_div(t.columns, columns) >= count()) continue;
      row_shift = shift;
      pitch = static_cast<int>(columns + greater<int64_t>(kWarp / rows, 1));
      down = Divisor(ceil_div(t.rows, rows));
      across = Divisor(ceil_div(t.columns, columns));
    }
  }

  int64_t count() const { return down.value() * across.value(); }
};

template <class Word>
__global__ void __launch_bounds__(kBlock, 4)
    transpose_kernel(Word* target, const Word* source, const __grid_constant__ Transposition t,
                     const __grid_constant__ TransposeTiles tiles) {
  extern __shared__ uint32_t transposed_tile[];
  const int row_shift = tiles.row_shift;
  const int column_shift = TransposeTiles::kShift - row_shift;
  const int thread = static_cast<int>(threadIdx.x);
  const uint32_t strip = tiles.down.quotient(blockIdx.x);
  const uint32_t matrix = tiles.across.quotient(strip);
  const int top = (blockIdx.x - strip * tiles.down.as_unsigned()) << row_shift;
  const int left = (strip - matrix * tiles.across.as_unsigned()) << column_shift;
  const int rows = int(t.rows) - top;
  const int columns = int(t.columns) - left;
  const auto start = t.batch.offsets(matrix);

  // Element k * kBlock + thread of the tile lies at the sum of the places of its two terms, and the first
  // place is the same for the whole block.
  int r = thread >> column_shift;
  int c = thread & ((1 << column_shift) - 1);
  source += start.at[1] + (top + r) * t.source_pitch + left + c;
  Word values[TransposeTiles::kPerThread];
  await_earlier_kernels();
#pragma unroll
  for (int k = 0; k < TransposeTiles::kPerThread; ++k) {
    const int dr = k * kBlock >> column_shift;
    const int dc = k * kBlock & ((1 << column_shift) - 1);
    values[k] = r < rows - dr && c < columns - dc ? source[dr * uint32_t(t.source_pitch) + dc] : Word{};
  }
#pragma unroll
  for (int k = 0; k < TransposeTiles::kPerThread; ++k) {
    const int dr = k * kBlock >> column_shift;
    const int dc = k * kBlock & ((1 << column_shift) - 1);
    transposed_tile[r * tiles.pitch + c + (dr * tiles.pitch + dc)] = values[k];
  }
  __syncthreads();

  c = thread >> row_shift;
  r = thread & ((1 << row_shift) - 1);
  target += start.at[0] + (left + c) * t.target_pitch + top + r;
#pragma unroll
  for (int k = 0; k < TransposeTiles::kPerThread; ++k) {
    const int dc = k * kBlock >> row_shift;
    const int dr = k * kBlock & ((1 << row_shift) - 1);
    const auto value = static_cast<Word>(transposed_tile[r * tiles.pitch + c + (dr * tiles.pitch + dc)]);
    if (r < rows - dr && c < columns - dc) target[dc * uint32_t(t.target_pitch) + dr] = value;
  }
}

template <>
struct Transposer<CudaExecutor> {
  template <class Word>
  static bool run(const Transposition& t, Word* target, const Word* source) {
    if constexpr (sizeof(Word) > sizeof(uint32_t)) {
      return false;
    } else {
      const TransposeTiles tiles(t);
      if (4 * t.rows * t.columns < tiles.count() << TransposeTiles::kShift) return false;
      static LaunchCounter launches("tiled transpose");
      launches.add();
      const Grid grid(t.batch.count() * tiles.count(),
                      int(sizeof(uint32_t)) * tiles.pitch << tiles.row_shift);
      return launch_kernel(transpose_kernel<Word>, grid, target, source, t, tiles);
    }
  }
};

}  // namespace ballast::detail
