#pragma once

#include <ballast/core/kernels/kernel.h>

// How a vector pass is cut into tiles that fit shared memory.
namespace ballast::detail {

// Memory is [outer, length, inner], and a tile is [slabs, positions, columns] of it. A tile is copied as
// segments, which are runs of memory. Each has the same alignment in shared memory as in the tensor, so that
// whole packs move even where the vectors do not start with one.
struct VectorTiles {
  enum Form {
    kWhole,    // one segment
    kRows,     // a segment is a vector of whole packs, and padding keeps them on different banks
    kColumns,  // a segment is the tile's part of one position
  };

  AxisSplit split;
  Form form = kWhole;
  int slabs = 1, positions = 1;
  Divisor columns;
  Divisor column_tiles, chunks;  // of the inner axis and of the length
  int lane_shift = 0;            // 2^this threads copy each segment
  int64_t memory_pitch = 0;      // from one segment to the next
  int shared_pitch = 0;
  int slab_pitch = 0, stride = 0;  // in shared memory, from one slab and one position to the next
  int room = 0;                    // the elements of shared memory for each input
  int team_shift = 0;              // 2^this threads share a vector
  bool packed = false;             // each vector is adjacent whole packs

  // If `keep_whole`, cutting vectors into chunks costs a second pass, and tiles grow to avoid it.
  VectorTiles(const AxisSplit& axes, int element_bytes, int inputs, bool keep_whole);

  int64_t count() const { return ceil_div(split.outer, slabs) * chunks.value() * column_tiles.value(); }

 private:
  void choose_extents(int element_bytes, int inputs, bool keep_whole);
  void lay_out(int pack);
};

}  // namespace ballast::detail
