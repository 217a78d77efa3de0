#pragma once

#include <ballast/core/ops/launch.h>

namespace ballast::detail {

// Bilinear interpolation between tensors [N, C, H, W] of one layout.
struct ResizeForward {
  Tensor y, x;
  bool align_corners;

  template <class Exec>
  void run() const;
};

struct ResizeBackward {
  Tensor dx, dy;
  bool align_corners;

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/pixel_grid.h>
#include <ballast/core/kernels/words.h>

namespace ballast::detail {

// Output i lies at (i * step + start) / unit in the input. In whole numbers, so that forward and backward
// agree exactly on which inputs it reads.
template <class A>
struct ResizeAxis {
  int in, out;
  int step, start;
  Divisor unit, by_step;
  A per_unit;

  ResizeAxis(int64_t from, int64_t to, bool align_corners)
      : in(int(from)),
        out(int(to)),
        step(int(align_corners ? from - 1 : 2 * from)),
        start(int(align_corners ? 0 : from - to)),
        unit(align_corners ? to - 1 : 2 * to),
        by_step(step),
        per_unit(A(1 / double(unit.value()))) {}

  struct Taps {
    int low, high;
    A fraction;  // the weight of `high`
  };

  BALLAST_INLINE Taps taps(int i) const {
    const auto [low, rest] = unit.divide(greater<int64_t>(int64_t{i} * step + start, 0));
    return {int(low), lesser(int(low) + 1, in - 1), A(int(rest)) * per_unit};
  }

  // The outputs that read an input: those less than a unit from it, and at an edge those beyond it.
  struct Readers {
    int first, end;
    int distance;     // of the first, in 1 / unit
    int least, most;  // beyond an edge, a distance counts as 0
  };

  BALLAST_INLINE Readers readers(int i) const {
    const int whole = unit.as_int();
    const int64_t place = int64_t{i} * whole - start;
    const auto first_from = [&](int64_t bound) {
      return int(lesser<int64_t>(by_step.divide(greater<int64_t>(bound + step - 1, 0)).quotient, out));
    };
    const int first = i == 0 ? 0 : first_from(place - whole + 1);
    const int end = i == in - 1 ? out : first_from(place + whole);
    return {first, end, int(int64_t{first} * step - place), i == 0 ? 0 : -whole, i == in - 1 ? 0 : whole};
  }

  // Of the k-th reader.
  BALLAST_INLINE A weight(const Readers& readers, int k) const {
    const int distance = lesser(greater(readers.distance + k * step, readers.least), readers.most);
    return 1 - A(distance < 0 ? -distance : distance) * per_unit;
  }
};

// A call writes a strip of this many rows in one column. Neighbouring rows read the same rows of the source,
// so it works along the columns once for each of those.
constexpr int kResizeStrip = 4;

template <class T, bool kAdjacent>
struct Resizing {
  static constexpr int N = kPackSize<T>;
  Maps<T, N, kAdjacent> target;
  Maps<const T, N, kAdjacent> source;
  PixelGrid grid;
  ResizeAxis<Wide<T>> rows, columns;
};

template <class T, bool kAdjacent>
struct BlendCorners : Resizing<T, kAdjacent> {
  // A value with a weight of 0 is left out, since it may be infinite.
  BALLAST_INLINE static Wide<T> between(Wide<T> low, Wide<T> high, Wide<T> fraction) {
    return (1 - fraction) * low + fraction * (fraction == 0 ? 0 : high);
  }

  BALLAST_INLINE void operator()(int64_t call) const {
    using A = Wide<T>;
    constexpr int N = kPackSize<T>;
    const auto place = this->grid.locate(call);
    const auto c = this->columns.taps(place.column);
    const auto x = this->source.packs(this->grid, place);
    const auto y = this->target.packs(this->grid, place);
    const auto blend_row = [&](int row, A(&blend)[N]) {
      A right[N];
      widen_pack(x.get(row, c.low), blend);
      widen_pack(x.get(row, c.high), right);
      BALLAST_UNROLL
      for (int k = 0; k < N; ++k) blend[k] = between(blend[k], right[k], c.fraction);
    };
    A upper[N] = {};
    A lower[N] = {};
    int held = -2;  // the row of `upper`
    const int top = place.row * kResizeStrip;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int row = top; row < lesser(top + kResizeStrip, this->rows.out); ++row) {
      const auto r = this->rows.taps(row);
      if (r.low == held + 1) {
        BALLAST_UNROLL
        for (int k = 0; k < N; ++k) upper[k] = lower[k];
        blend_row(r.high, lower);
      } else if (r.low != held) {
        blend_row(r.low, upper);
        blend_row(r.high, lower);
      }
      held = r.low;
      A blend[N];
      BALLAST_UNROLL
      for (int k = 0; k < N; ++k) blend[k] = between(upper[k], lower[k], r.fraction);
      y.put(row, place.column, narrow<T>(blend));
    }
  }
};

// Each input pixel gathers from the outputs that read it, so no atomics are needed.
template <class T, bool kAdjacent>
struct GatherBlends : Resizing<T, kAdjacent> {
  BALLAST_INLINE void operator()(int64_t call) const {
    using A = Wide<T>;
    constexpr int N = kPackSize<T>;
    const auto place = this->grid.locate(call);
    const auto c = this->columns.readers(place.column);
    const auto dy = this->source.packs(this->grid, place);
    const auto dx = this->target.packs(this->grid, place);
    const int top = place.row * kResizeStrip;
    const int bottom = lesser(top + kResizeStrip, this->rows.in);
    int i = this->rows.readers(top).first;
    auto r = this->rows.taps(i);
    A next[N] = {};
    // Each round takes the outputs whose upper row is `row`. The first only prepares the total of `top`.
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int row = top - 1; row < bottom; ++row) {
      A total[N];
      BALLAST_UNROLL
      for (int k = 0; k < N; ++k) {
        total[k] = next[k];
        next[k] = 0;
      }
      for (; i < this->rows.out && r.low == row; r = this->rows.taps(++i)) {
        A line[N] = {};
#ifdef __CUDA_ARCH__
#pragma unroll(kAdjacent ? 4 : 2)
#endif
        for (int j = 0; j < c.end - c.first; ++j) {
          const A weight = this->columns.weight(c, j);
          A gradient[N];
          widen_pack(dy.get(i, c.first + j), gradient);
          BALLAST_UNROLL
          for (int k = 0; k < N; ++k) line[k] += weight * gradient[k];
        }
        const A fraction = r.high == row ? 0 : r.fraction;
        BALLAST_UNROLL
        for (int k = 0; k < N; ++k) {
          total[k] += (1 - fraction) * line[k];
          if (fraction != 0) next[k] += fraction * line[k];
        }
      }
      if (row >= top) dx.put(row, place.column, narrow<T>(total));
    }
  }
};

// Writes `to` from `from`. Of the two, `x` is on the side of the forward pass's input, and `y` on the other.
template <class Exec, template <class, bool> class Kernel>
void resize_with(const Tensor& to, const Tensor& from, const Tensor& x, const Tensor& y, bool align_corners) {
  with_float_type(to.dtype(), [&]<class T>(T) {
    with_adjacency<T>(from, [&](auto adjacent) {
      const PixelGrid grid(to, {ceil_div(to.size(2), kResizeStrip), to.size(3)}, kPackSize<T>, adjacent);
      Exec::for_each(grid.calls,
                     Kernel<T, decltype(adjacent)::value>{{{write<T>(to), to},
                                                           {read<T>(from), from},
                                                           grid,
                                                           {x.size(2), y.size(2), align_corners},
                                                           {x.size(3), y.size(3), align_corners}}});
    });
  });
}

template <class Exec>
void ResizeForward::run() const {
  resize_with<Exec, BlendCorners>(y, x, x, y, align_corners);
}

template <class Exec>
void ResizeBackward::run() const {
  resize_with<Exec, GatherBlends>(dx, dy, dx, dy, align_corners);
}

}  // namespace ballast::detail
#endif
