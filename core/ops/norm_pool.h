#pragma once

#include <ballast/core/ops/batch_norm/function.h>
#include <ballast/core/ops/pool.h>

// Batch normalization, a rectifier or clamp that never falls, and max pooling, without the unpooled tensor.
// It is for a GPU: channels-last tensors whose channels make whole packs, windows of 2 or 3 a side, and a
// stride of 2.
namespace ballast::detail {

// `winners` gets the value of x at each maximum. It and `positions` may be left out together.
struct NormMaxPool {
  BnFunction function;
  Tensor y, positions, winners, x;
  PoolWindow window;

  template <class Exec>
  void run() const;
};

// dx, from the sums and from `pooled`, the gradient that the winners would have under frozen moments.
struct NormMaxPoolBackward {
  BnFunction function;
  Tensor dx, x, pooled, positions, sums, moments;
  PoolWindow window;

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/pixel_grid.h>

namespace ballast::detail {

// Three numbers for each channel, as [3, C]: the mean, a factor of the deviation, and a term to add.
struct AffineTable {
  float* table;
  BnParameters<float> p;
  const double* sums = nullptr;  // if set, it is the table of dx's part that the moments cause
  const double* moments = nullptr;

  BALLAST_INLINE void operator()(int64_t c) const {
    const float gain = p.scale(c) * p.r(c);
    const auto mean_of = [&](int row) { return float(sums[row * p.channels + c] / moments[0]); };
    table[c] = p.mean(c);
    table[p.channels + c] = sums != nullptr ? -gain * mean_of(1) * p.r(c) : gain;
    table[2 * p.channels + c] = sums != nullptr ? -gain * mean_of(0) : p.bias(c);
  }
};

// One pack's share of that table.
template <int N>
struct AffinePack {
  Pack<float, 4> rows[3][N / 4];

  BALLAST_INLINE AffinePack(const float* table, int64_t channels, int64_t first) {
    BALLAST_UNROLL
    for (int i = 0; i < 3 * N / 4; ++i)
      rows[i / (N / 4)][i % (N / 4)] = load<4>(table + i / (N / 4) * channels + first + i % (N / 4) * 4);
  }

  BALLAST_INLINE float operator()(int k, float x) const {
    return scale_and_shift(x - rows[0][k / 4].at[k % 4], rows[1][k / 4].at[k % 4], rows[2][k / 4].at[k % 4]);
  }
};

struct StridedWindows : PixelGrid {
  struct Axis {
    int in, out, size, padding;
  };
  Axis rows, columns;

  StridedWindows(const Tensor& x, const Tensor& y, const PoolWindow& window, Size2 covered, int pack)
      : PixelGrid(x, covered, pack, true),
        rows{int(x.size(2)), int(y.size(2)), int(window.size.height), int(window.padding.height)},
        columns{int(x.size(3)), int(y.size(3)), int(window.size.width), int(window.padding.width)} {}

  // Of place (r, c) of a window in x, or -1 if that is padding.
  BALLAST_INLINE int64_t offset(const Place& window, int r, int c) const {
    const int row = 2 * window.row - rows.padding + r;
    const int column = 2 * window.column - columns.padding + c;
    const bool inside = row >= 0 && row < rows.in && column >= 0 && column < columns.in;
    return inside ? ((window.image * rows.in + row) * columns.in + column) * depth + window.channel : -1;
  }
};

// The activation keeps the order, so it is applied to the maximum alone.
template <class T>
struct NormPoolPack {
  static constexpr int N = kPackSize<T>;
  T* y;
  uint8_t* positions;
  T* winners;
  const T* x;
  const float* table;
  Activator<float> activation;
  StridedWindows grid;

  BALLAST_INLINE void operator()(int64_t index) const {
    const auto window = grid.locate(index);
    Pack<T, N> values[9];
    bool present[9];
    BALLAST_UNROLL
    for (int i = 0; i < 9; ++i) {
      const int64_t offset = grid.offset(window, i / 3, i % 3);
      present[i] = offset >= 0 && i / 3 < grid.rows.size && i % 3 < grid.columns.size;
      if (present[i]) values[i] = load<N>(x + offset);
    }
    const AffinePack<N> affine(table, grid.depth, window.channel);
    float best[N] = {}, raw[N] = {};
    int where[N] = {};
    bool first = true;
    BALLAST_UNROLL
    for (int i = 0; i < 9; ++i) {
      if (!present[i]) continue;
      BALLAST_UNROLL
      for (int k = 0; k < N; ++k) {
        const float value = widen(values[i].at[k]);
        const float t = affine(k, value);
        const bool wins = first | (t > best[k]) | (t != t);
        best[k] = wins ? t : best[k];
        raw[k] = wins ? value : raw[k];
        where[k] = wins ? i / 3 * grid.columns.size + i % 3 : where[k];
      }
      first = false;
    }
    Pack<uint8_t, N> places;
    BALLAST_UNROLL
    for (int k = 0; k < N; ++k) {
      best[k] = activation.kind == ActivationKind::LeakyRelu
                    ? formula::rectify(best[k], activation.a)
                    : activation.template value<formula::Clamp>(best[k], 0);
      places.at[k] = static_cast<uint8_t>(where[k]);
    }
    store(y + index * N, narrow<T>(best));
    if (positions == nullptr) return;
    store(positions + index * N, places);
    store(winners + index * N, narrow<T>(raw));
  }
};

// A call fills the first 2 x 2 places of a window, which the windows above and to its left may share. The
// grid has windows beyond the last, as far as x goes.
template <class T>
struct NormUnpoolPack {
  static constexpr int N = kPackSize<T>;
  T* dx;
  const T* x;
  const T* pooled;
  const uint8_t* positions;
  const float* table;
  StridedWindows grid;

  BALLAST_INLINE void operator()(int64_t index) const {
    const auto window = grid.locate(index);
    Pack<T, N> values[4], gradients[4] = {};
    Pack<uint8_t, N> places[4] = {};
    BALLAST_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (const int64_t offset = grid.offset(window, i / 2, i % 2); offset >= 0)
        values[i] = load<N>(x + offset);
      const int row = window.row - i / 2;
      const int column = window.column - i % 2;
      if (row < 0 || row >= grid.rows.out || column < 0 || column >= grid.columns.out ||
          2 * (i / 2) >= grid.rows.size || 2 * (i % 2) >= grid.columns.size)
        continue;
      const int64_t offset =
          ((window.image * grid.rows.out + row) * grid.columns.out + column) * grid.depth + window.channel;
      gradients[i] = load<N>(pooled + offset);
      places[i] = load<N>(positions + offset);
    }
    const AffinePack<N> affine(table, grid.depth, window.channel);
    BALLAST_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int64_t offset = grid.offset(window, i / 2, i % 2);
      if (offset < 0) continue;
      float total[N];
      BALLAST_UNROLL
      for (int k = 0; k < N; ++k) {
        total[k] = affine(k, widen(values[i].at[k]));
        BALLAST_UNROLL
        for (int w = 0; w < 4; ++w) {
          const int r = i / 2 + 2 * (w / 2);
          const int c = i % 2 + 2 * (w % 2);
          if (r < 3 && c < 3 && places[w].at[k] == r * grid.columns.size + c)
            total[k] += widen(gradients[w].at[k]);
        }
      }
      store(dx + offset, narrow<T>(total));
    }
  }
};

// Calls f with the element type and the table.
template <class Exec, class F>
void with_affine_table(const BnFunction& function, const Tensor& x, const Tensor& sums, const Tensor& moments,
                       F&& f) {
  with_float_type(x.dtype(), [&]<class T>(T element) {
    if constexpr (!Exec::kVectorizes && kPackSize<T> != 1) {
      const Tensor table = empty({3, x.size(1)}, {DType::Float32, x.device()});
      Exec::for_each(
          x.size(1),
          AffineTable{write<float>(table), {function, x.size(1)}, read<double>(sums), read<double>(moments)});
      f(element, read<float>(table));
    }
  });
}

template <class Exec>
void NormMaxPool::run() const {
  with_affine_table<Exec>(function, x, {}, {}, [&]<class T>(T, const float* table) {
    Exec::for_each(y.numel() / kPackSize<T>,
                   NormPoolPack<T>{write<T>(y),
                                   write<uint8_t>(positions),
                                   write<T>(winners),
                                   read<T>(x),
                                   table,
                                   Activator<float>(function.activation),
                                   {x, y, window, PixelGrid::size_of(y), kPackSize<T>}});
  });
}

template <class Exec>
void NormMaxPoolBackward::run() const {
  with_affine_table<Exec>(function, x, sums, moments, [&]<class T>(T, const float* table) {
    const Size2 covered(ceil_div(x.size(2) + window.padding.height, 2),
                        ceil_div(x.size(3) + window.padding.width, 2));
    const StridedWindows grid(x, pooled, window, covered, kPackSize<T>);
    Exec::for_each(grid.calls, NormUnpoolPack<T>{write<T>(dx), read<T>(x), read<T>(pooled),
                                                 read<uint8_t>(positions), table, grid});
  });
}

}  // namespace ballast::detail
#endif
