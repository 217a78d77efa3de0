#pragma once

#include <ballast/core/backend/convolution.h>
#include <ballast/core/kernels/divisor.h>

#include <optional>

// How a grouped convolution is shared among threads. docs/convolution.md has the outline.
//
// Channels are counted in packs of 16 bytes, and each group is padded to whole packs. A block takes a tile of
// pixels and a bundle of groups, and each of its warps one pack of a group's outputs. A chunk is one pack of
// inputs at one tap. For the input's gradient, `in` is dy and `out` is dx. A stride divides that into phases:
// interleaved pixels of dx, each of them a convolution at stride 1 with some of the taps.
namespace ballast::detail {

constexpr int kTilePixels = 128;
constexpr int kMostStagedChunks = 64;
constexpr int kMostSummedChunks = 28;  // whose weights' gradients fit a warp's registers

struct GroupsAxis {
  struct Phase {
    int taps = 0, first_tap = 0;
    int in_origin = 0;  // of the first tap of its first output
  };

  Divisor phases;
  Phase phase[2];
  int tap_step = 1;
  int in_step = 1;               // the inputs between these are never read, so they are not staged
  int stride = 1, dilation = 1;  // in staged inputs

  int most_taps() const { return greater(phase[0].taps, phase[1].taps); }
};

// A tensor, and what a block stages of it: [groups, packs, images, rows, columns], with `pitch` for the last
// three.
struct GroupsOperand {
  void* data = nullptr;
  int height = 0, width = 0;
  int channels = 0, packs = 0;  // of a group
  int image_stride = 0, channel_stride = 0, row_stride = 0, column_stride = 0;
  bool whole_packs = false;     // a pack of channels is one aligned access
  Divisor staged_packs, parts;  // of a group's packs
  Divisor bundle_packs, rows, columns, pixels;
  int pitch = 0;  // odd, so that a pixel's packs lie in different banks
};

// In half precision, groups of two or four channels are merged to fill a pack, with zeros between their
// filters.
struct GroupsFilters {
  int merged = 1;
  int filters = 0, channels = 0;  // of a group before merging
  int columns = 0, taps = 0;
  int filter_stride = 0, channel_stride = 0, tap_stride = 0;

  // The place in w, from places within a merged group. Negative if there is no such weight.
  BALLAST_INLINE int place(int group, int filter, int channel, int tap) const {
    const int own = channel - (merged > 1 ? filter / filters * channels : 0);
    if (filter >= merged * filters || own < 0 || own >= channels) return -1;
    return (group * merged * filters + filter) * filter_stride + own * channel_stride + tap * tap_stride;
  }
};

struct GroupsPlan {
  GroupsOperand in, out;
  GroupsAxis down, across;
  GroupsFilters w;
  int images = 0, groups = 0;
  bool channels_last = false;

  int bundle = 0, tile_images = 0, tiles = 0, warps = 0;
  Divisor bundles, tiles_across, tiles_down;
  // In shared memory, which begins with the input and ends with a pack of zeros: the weights, or dy.
  int second_offset = 0, shared_bytes = 0;

  const void* arranged = nullptr;  // weights [groups, out.packs, in.packs, taps, outputs, inputs]
  // For the weight's gradient, a block takes one part of the taps and of each operand, and every `workers`th
  // tile.
  float* partial_sums = nullptr;  // [workers, weights]
  Divisor part_taps, tap_parts;
  int workers = 0;
};

// All but the addresses and the workers. Empty if no kernel serves the problem.
std::optional<GroupsPlan> plan_groups(ConvolutionPass pass, const Convolution& problem);

}  // namespace ballast::detail
