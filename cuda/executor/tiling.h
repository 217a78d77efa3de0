#pragma once

#include <ballast/core/kernels/channel_op.h>
#include <ballast/cuda/executor/grid.h>

// How the channel passes are cut into blocks.
namespace ballast::detail {

// A tile is up to kBlock adjacent channels. Its values form columns of `items` aligned packs, and `team`
// threads of a block share each column. A thread thus keeps to its channels, whose constants and sums stay in
// registers. A segment is a run of memory that belongs to the tile. Unless all begin and end with whole
// packs, the tiling is ragged, and threads skip the values outside them.
struct Tiling {
  enum Form {
    kPlanes,  // a segment is a plane, and a column has the `run` packs of each of one channel's planes
    kRows,    // a segment is the tile's part of a row [channels * inner], and a column has one pack of each
    kFolded,  // the same with all channels in one tile, and as many rows to a segment as make whole packs
  };

  Form form = kPlanes;
  int64_t channels = 0, inner = 0, batch_pitch = 0;
  int64_t values = 0;  // in the whole tensor
  int64_t tiles = 0;
  int64_t items = 0;
  int64_t pitch = 0;  // from one segment to the next
  int64_t gap = 0;    // the pitch, less `run` packs
  int length = 0;     // of a segment, but in rows, where it depends on the tile
  Divisor run{};
  Divisor tiles_per_batch{};
  Divisor period{};  // of a place in a segment: `inner` in rows, `channels` when folded
  Divisor split{};   // of a thread's index: the team in planes, otherwise the columns
  int span = 1;      // the sums that one rank of the team has for a channel
  int tile_channels = 0;
  int team = 0;
  int owner_shift = 0;  // 2^this threads add up each channel's sums in a block

  static bool ragged(const ChannelGeometry& geometry, int pack);
  // In rows, a tile is about `width` values wide. In planes, a thread gets at least about `least` items.
  // If it can, a tile has a multiple of `together` channels.
  static Tiling of(const ChannelGeometry& geometry, int pack, int64_t width, int64_t least, int together = 1);
};

// What a plan needs to know of an op.
struct PassTraits {
  int element_bytes;
  int pack;
  int batch;  // the items that a thread loads at once
  int sums;
  bool writes;
  int pooled = 1;  // this many adjacent channels must be in one tile
};

// Each block takes a chunk of one tile's items.
struct StreamPlan {
  Tiling tiling;
  Divisor tiles{};
  int64_t chunks = 1;
  int64_t chunk_items = 0;
  bool backwards = false;  // it starts where the kernel before it ended, in what L2 still holds
};

StreamPlan plan_stream_pass(const ChannelGeometry& geometry, const PassTraits& traits);

// Each group of blocks takes one tile after another. A thread cuts its items into stages of one batch.
struct ResidentPlan {
  static constexpr int kMostMembers = 9 * kWarp;
  static constexpr int kMostRingStages = 6;

  Tiling tiling;
  int groups = 0;  // none if the pass should be streamed instead
  int members = 0;
  int stages = 0;
  int ring_stages = 0;  // how many fit in shared memory
  int prefetched = 0;   // how many more are fetched to L2 while the group exchanges its sums
  int delay_ns = 0;     // of half the groups, which puts them out of step with the rest
};

ResidentPlan plan_resident_pass(const ChannelGeometry& geometry, const PassTraits& traits, int ring_stages);

}  // namespace ballast::detail
