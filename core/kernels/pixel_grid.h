#pragma once

#include <ballast/core/kernels/kernel.h>

namespace ballast::detail {

// Memory as [images, height, width, depth]. Channels-first planes are images of depth 1, so one kernel serves
// both layouts. A call writes one pack along the depth of one pixel. Sizes within an image fit an int.
struct PixelGrid {
  struct Place {
    int64_t image;
    int row, column;
    int64_t channel;
  };

  int64_t depth;
  Divisor packs, width, height;

  PixelGrid(const Tensor& written, int pack)
      : depth(depth_of(written)), packs(depth / pack), width(written.size(3)), height(written.size(2)) {}

  static int64_t depth_of(const Tensor& x) { return x.layout() == Layout::ChannelsLast ? x.size(1) : 1; }

  BALLAST_INLINE Place locate(int64_t index, int pack) const {
    const auto [pixel, channel] = packs.divide(index);
    const auto [line, column] = width.divide(pixel);
    const auto [image, row] = height.divide(line);
    return {image, int(row), int(column), channel * pack};
  }
};

}  // namespace ballast::detail
