#pragma once

#include <ballast/core/kernels/divisor.h>

#include <optional>

// How a depthwise convolution is shared among threads. docs/convolution.md has the outline.
//
// Along each axis, every pass is the same sum over a lattice of inputs and a lattice of outputs:
//
//   out[o] = sum of filter[i * up - o * down] * in[i]
//
// The forward pass has down = stride, and the input's gradient has up = stride and a reversed filter. The
// weight's gradient pairs the same elements as the forward pass. A dilated convolution is several undilated
// ones, its phases, on interleaved lattices.
namespace ballast::detail {

constexpr int kDepthwiseBlock = 128;

// What a kernel is compiled for.
struct DepthwiseVariant {
  enum Word { kFloat, kHalf, kHalfPair };  // what a thread holds of each pixel

  Word word = kFloat;
  int width = 0;  // of the filter
  int down = 1;
  int up = 1;
  bool sums_weights = false;

  BALLAST_INLINE constexpr int channels() const { return word == kHalfPair ? 2 : 1; }
  BALLAST_INLINE constexpr int bytes() const { return word == kHalf ? 2 : 4; }
  // Steps from an output row's first input to its last.
  BALLAST_INLINE constexpr int lag() const { return (width - 1) / (down * up); }
  // The row of the filter between a step's input row j and its open output row m, if it is within the filter.
  BALLAST_INLINE constexpr int filter_row(int j, int m) const { return (j + lag() * down) * up - m * down; }
  // Output columns of a thread: as many as registers allow, and a divisor of the usual sizes where possible.
  BALLAST_INLINE constexpr int strip() const {
    const bool crowded = width == 7 && word == kHalfPair;
    if (down == 2) return crowded ? 2 : 4;
    return crowded ? 4 : up == 2 ? 8 : 7;
  }
};

// One axis of a tensor. Point i of a phase's lattice is at origin + phase * phase_step + i * step.
struct Lattice {
  int size = 0;
  int origin = 0;
  int phase_step = 0;
  Divisor step;
  int stride = 0;  // in bytes, from one position to the next

  BALLAST_INLINE int position(int phase, int i) const {
    return origin + phase * phase_step + i * step.as_int();
  }
  // How many of a phase's points, from 0 on, lie before `limit`.
  BALLAST_INLINE int points_before(int phase, int limit) const {
    const int distance = greater(limit - position(phase, 0), 0);
    return static_cast<int>(step.quotient(distance + step.as_int() - 1));
  }
};

struct DepthwiseOperand {
  char* data = nullptr;
  int64_t image_stride = 0;  // in bytes, as is the next
  int word_stride = 0;
  Lattice rows, columns;
  // Where planes are staged in shared memory:
  int shared_offset = 0;
  int plane_gap = 0;  // 16 bytes, if planes would otherwise begin in the same banks
  Divisor plane_packs;
};

// A thread keeps to one word of channels, one strip of columns and one band of rows of one phase, and takes
// every `workers`th image. Adjacent threads have adjacent words, up to `group` of them.
struct DepthwisePlan {
  DepthwiseVariant variant;
  DepthwiseOperand in, out;  // x and dy, for the weight's gradient
  bool bfloat = false;
  bool adds = false;
  bool has_holes = false;  // no lattice reaches some outputs, which must be cleared first
  bool staged = false;     // channels-first planes pass through shared memory, a tile of bands at a time

  const char* filters = nullptr;
  float* partial_sums = nullptr;  // [blocks / groups, taps, channels]
  int taps = 0;
  int first_tap = 0, row_tap_step = 0, column_tap_step = 0;
  unsigned filter_rows = 0;  // a bit for each row of the kernel's square that the filter has
  unsigned reach[2] = {};  // for each input row of a step, a bit for each open row that those rows join it to

  int images = 0, words = 0, workers = 0;
  int band_steps = 0;
  Divisor group, groups, column_phases, strips, row_phases, bands, tiles;  // `bands` of one tile

  int64_t blocks = 0;
  int shared_bytes = 0;
};

// One pass, with as many filters as channels.
struct DepthwiseShape {
  struct Axis {
    int64_t x, y, filter, stride, padding, dilation;
  };

  DType dtype;
  bool channels_last;
  bool aligned;              // x and y begin at multiples of 4 bytes
  bool of_input, of_weight;  // which gradient, if any
  int64_t images, channels;
  Axis rows, columns;
};

// All but the addresses, and what fill_card() sets. Empty if no kernel serves the shape.
std::optional<DepthwisePlan> plan_depthwise(const DepthwiseShape& shape);
// Shares the work evenly among the blocks that the card runs at once.
void fill_card(DepthwisePlan& plan, int64_t resident_blocks);

// The kernel for a variant. Each width is compiled in a file of its own.
template <int kWidth>
const void* depthwise_kernel(const DepthwiseVariant& variant);

}  // namespace ballast::detail
