#pragma once

#include <ballast/core/kernels/kernel.h>

namespace ballast::detail {

// Memory as [images, height, width, depth]. Channels-first planes are images of depth 1, so one kernel serves
// both layouts. A call works on one pack at one pixel, whose elements share the arithmetic of its place. They
// are adjacent along the depth if that makes whole packs, and otherwise lie in successive images. The height
// and the width fit an int.
struct PixelGrid {
  struct Place {
    int64_t image;
    int row, column;
    int64_t channel;
  };

  int64_t images, depth;
  int64_t calls;
  int depth_step, image_step;  // from one call to the next
  Divisor packs, width, height;

  // The calls cover maps of `size`, with the images and depth of `x`.
  PixelGrid(const Tensor& x, Size2 size, int pack, bool adjacent)
      : images(x.size(0) * (x.layout() == Layout::ChannelsLast ? 1 : x.size(1))),
        depth(depth_of(x)),
        depth_step(adjacent ? pack : 1),
        image_step(adjacent ? 1 : pack),
        packs(depth / depth_step),
        width(size.width),
        height(size.height) {
    calls = ceil_div(images, image_step) * size.height * size.width * (depth / depth_step);
  }

  static int64_t depth_of(const Tensor& x) { return x.layout() == Layout::ChannelsLast ? x.size(1) : 1; }
  static Size2 size_of(const Tensor& x) { return {x.size(2), x.size(3)}; }

  BALLAST_INLINE Place locate(int64_t call) const {
    if (calls >> 31 != 0) {
      const int64_t pixel = call / packs.value();
      const int64_t line = pixel / width.value();
      return {line / height.value() * image_step, int(line % height.value()), int(pixel % width.value()),
              call % packs.value() * depth_step};
    }
    const uint32_t pixel = packs.quotient(uint32_t(call));
    const uint32_t line = width.quotient(pixel);
    const uint32_t group = height.quotient(line);
    return {int64_t{group} * image_step, int(line - group * height.as_unsigned()),
            int(pixel - line * width.as_unsigned()),
            int64_t{uint32_t(call) - pixel * packs.as_unsigned()} * depth_step};
  }
};

// The maps of one tensor, as the calls of a grid see them.
template <class T, int N, bool kAdjacent>
struct Maps {
  using Element = std::remove_const_t<T>;
  T* data;
  int64_t line_size, image_size;

  Maps(T* elements, const Tensor& x)
      : data(elements), line_size(x.size(3) * PixelGrid::depth_of(x)), image_size(x.size(2) * line_size) {}

  // The packs of one call.
  struct Packs {
    T* first;
    int64_t depth, line_size, image_size;
    int count;  // of the pack's elements that exist

    BALLAST_INLINE T* at(int row, int column) const { return first + row * line_size + column * depth; }

    BALLAST_INLINE Pack<Element, N> get(int row, int column) const {
      const T* from = at(row, column);
      if constexpr (kAdjacent) {
        return load<N>(from);
      } else {
        Pack<Element, N> pack;
        BALLAST_UNROLL
        for (int k = 0; k < N; ++k) pack.at[k] = k < count ? from[k * image_size] : Element{};
        return pack;
      }
    }

    BALLAST_INLINE void put(int row, int column, const Pack<Element, N>& pack) const {
      T* to = at(row, column);
      if constexpr (kAdjacent) {
        store(to, pack);
      } else {
        BALLAST_UNROLL
        for (int k = 0; k < N; ++k) {
          if (k < count) to[k * image_size] = pack.at[k];
        }
      }
    }
  };

  BALLAST_INLINE Packs packs(const PixelGrid& grid, const PixelGrid::Place& place) const {
    return {data + place.image * image_size + place.channel, grid.depth, line_size, image_size,
            int(lesser<int64_t>(grid.images - place.image, N))};
  }
};

// Calls f with a std::bool_constant that says whether the packs of `x`, and of new tensors like it, are
// adjacent.
template <class T, class F>
void with_adjacency(const Tensor& x, F&& f) {
  if constexpr (kPackSize<T> != 1) {
    if (PixelGrid::depth_of(x) % kPackSize<T> != 0 || !aligned(read<T>(x))) return f(std::false_type{});
  }
  f(std::true_type{});
}

}  // namespace ballast::detail
