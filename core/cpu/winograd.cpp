#include <ballast/core/base/parallel.h>
#include <ballast/core/cpu/kept_filters.h>
#include <ballast/core/cpu/register_tile.h>
#include <ballast/core/cpu/simd.h>
#include <ballast/core/cpu/transpose.h>
#include <ballast/core/cpu/winograd.h>
#include <ballast/core/cpu/winograd_tile.h>
#include <ballast/core/kernels/kernel.h>
#include <ballast/core/ops/reduce.h>
#include <ballast/core/runtime/launch_count.h>
#include <ballast/core/threads.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <utility>

// At each of the 36 points, the sum over channels is a matrix product: [tiles, C] by [C, K]. A task takes a
// block of tiles and a band of filters through the transforms and the products while they are in its cache.
// Threads divide the results among them, and the order of each sum depends on the shape alone. So the bits do
// not depend on the number of threads.
namespace ballast::detail {
namespace {

using namespace winograd;

constexpr int kPoints = 36;
constexpr int64_t kBand = 64;

int64_t round_up(int64_t n, int64_t unit) { return ceil_div(n, unit) * unit; }

// A matrix for each point.
struct Points {
  int64_t row, stride;
  float* data;

  float* at(int point) const { return data + point * stride; }
  void clear() const { std::fill_n(data, kPoints * stride, 0.0F); }
  void clear_row(int64_t index) const {
    for (int point = 0; point < kPoints; ++point) std::fill_n(at(point) + index * row, row, 0.0F);
  }
};

// Points for each of several workers, who would otherwise queue at the allocator. The distance between
// matrices is odd in cache lines, so that they do not evict each other.
struct PointsMemory {
  int64_t row, stride;
  Tensor memory;
  float* data;

  PointsMemory(int64_t workers, int64_t rows, int64_t columns)
      : row(columns),
        stride(round_up(rows * columns, 32) + 16),
        memory(empty({workers * kPoints * stride})),
        data(write<float>(memory)) {}

  Points of(int64_t worker) const { return {row, stride, data + worker * kPoints * stride}; }
};

struct Span {
  int64_t first, count;
};

// Images, seen as one window for each 4x4 tile of the output.
template <class Float>
struct Tiled {
  Float* data;
  int64_t channels, height, width;
  int64_t tile_rows, tile_columns, count;
  Size2 padding;

  Tiled(Float* values, const Tensor& images, const Tensor& output, Size2 margin = 0)
      : data(values),
        channels(images.size(1)),
        height(images.size(2)),
        width(images.size(3)),
        tile_rows(ceil_div(output.size(2), 4)),
        tile_columns(ceil_div(output.size(3), 4)),
        count(images.size(0) * tile_rows * tile_columns),
        padding(margin) {}

  // The pixels of a window, from channel `first` on. Those beyond the image are `outside`.
  template <int N>
  void locate(int64_t tile, int64_t first, Float* (&pixels)[N][N], Float* outside) const {
    const int64_t top = tile / tile_columns % tile_rows * 4 - padding.height;
    const int64_t left = tile % tile_columns * 4 - padding.width;
    Float* image = data + tile / (tile_columns * tile_rows) * height * width * channels + first;
    for (int r = 0; r < N; ++r) {
      for (int c = 0; c < N; ++c) {
        const bool inside = top + r >= 0 && top + r < height && left + c >= 0 && left + c < width;
        pixels[r][c] = inside ? image + ((top + r) * width + left + c) * channels : outside;
      }
    }
  }

  // Fetches the rows that the block after `tiles` adds, over so many steps. Its windows have this `side`.
  Lookahead after(Span tiles, int64_t side, int64_t steps) const {
    constexpr int64_t kMostFloats = 48 << 10;  // more would push the task's own data out of the L2 cache
    const auto end_before = [&](int64_t tile) {
      const int64_t row = (lesser(tile, count) - 1) / tile_columns;
      const int64_t bottom = lesser(row % tile_rows * 4 - padding.height + side, height);
      return (row / tile_rows * height + bottom) * width * channels;
    };
    const int64_t begin = end_before(tiles.first + tiles.count);
    return {data + begin, lesser(end_before(tiles.first + 2 * tiles.count) - begin, kMostFloats), steps};
  }
};

// Span `index` of those that cut `total` into `length`s.
Span span_of(int64_t index, int64_t length, int64_t total) {
  return {index * length, lesser(length, total - index * length)};
}

// The same for a part of a span.
Span span_of(int64_t index, int64_t length, Span whole) {
  return {whole.first + index * length, lesser(length, whole.count - index * length)};
}

// The transforms mix the values of a tile, so a NaN, an infinity or the rounding of a huge value would reach
// outputs that do not depend on it. Values below this are tame.
constexpr float kHuge = 0x1p15F;

bool is_tame(const Tensor& x) {
  const float* values = read<float>(x);
  std::atomic<bool> tame = true;
  in_parallel(x.numel(), x.numel() >= 4 * kParallelElements, [&](int64_t first, int64_t last) {
    vectorized<float>([&] {
      int32_t largest = 0;
#pragma omp simd reduction(max : largest)
      for (int64_t i = first; i < last; ++i)
        largest = greater(largest, std::bit_cast<int32_t>(values[i]) & INT32_MAX);
      if (largest >= std::bit_cast<int32_t>(kHuge)) tame = false;
    });
  });
  return tame;
}

// Returns whether the values look tame. Five of the points depend on all of a window between them, and
// watching those spares a pass over the images. Each window of each channel is judged alone, so the answer
// does not depend on how they are shared out.
template <class Transform>
bool to_points(const Tiled<const float>& images, Span tiles, Span channels, const float* zeros,
               const Points& points) {
  bool tame = true;
  with_vectors_for(images.channels, [&]<int N> {
    compiled_for<N>([&] {
      const int64_t stride = points.stride;
      constexpr float kToOverflow = 0x1p64F / kHuge * (0x1p64F / kHuge);
      Floats<N> alarm = {};  // NaN once a sum of squares has reached that of kHuge
      for (int64_t t = 0; t < tiles.count; ++t) {
        const float* pixels[Transform::kIn][Transform::kIn];
        images.locate(tiles.first + t, channels.first, pixels, zeros);
        for (int64_t i = 0; i < channels.count; i += N) {
          float* to = points.data + t * points.row + i;
          transform<N, Transform>(
              [&](int r, int c, Floats<N>& value) { value = vector_at<N>(pixels[r][c] + i); },
              [&](int r, int c, const Floats<N>& value) { vector_at<N>(to + (r * 6 + c) * stride) = value; });
          Floats<N> squares = {};
          for (const int point : {0, 5, 7, 30, 35})
            squares += vector_at<N>(to + point * stride) * vector_at<N>(to + point * stride);
          alarm += squares * kToOverflow * 0.0F;
        }
      }
      for (int n = 0; n < N; ++n) tame = tame && alarm[n] == 0;
    });
  });
  return tame;
}

template <int N>
void to_tiles(const Points& points, Span tiles, Span channels, bool adds, const Tiled<float>& images) {
  compiled_for<N>([&] {
    const int64_t stride = points.stride;
    float dropped[kBand] = {};
    for (int64_t t = 0; t < tiles.count; ++t) {
      float* pixels[4][4];
      images.locate(tiles.first + t, channels.first, pixels, dropped);
      for (int64_t i = 0; i < channels.count; i += N) {
        const float* from = points.data + t * points.row + i;
        transform<N, ToTile>(
            [&](int r, int c, Floats<N>& value) { value = vector_at<N>(from + (r * 6 + c) * stride); },
            [&](int r, int c, const Floats<N>& value) {
              vector_at<N>(pixels[r][c] + i) = adds ? vector_at<N>(pixels[r][c] + i) + value : value;
            });
      }
    }
  });
}

// Runs product(point, panel) for a band of `filters`. The products leave the memory idle, and the transforms
// wait for it, so meanwhile it fetches the images of the next block: ahead(steps) gives those.
template <int N, class Ahead, class F>
void multiply(int64_t rows, int64_t filters, const Ahead& ahead, const F& product) {
  compiled_for<N>([&] {
    std::array<Lookahead, 2> fetching = ahead(kPoints * ceil_div(filters, 2 * N) * ceil_div(rows, 6));
    const auto fetch = [&] {
      for (Lookahead& one : fetching) one.advance();
    };
    for (int point = 0; point < kPoints; ++point) {
      for (int64_t panel = 0; panel * 2 * N < filters; ++panel) product(point, panel).run(rows, fetch);
    }
  });
}

// As [point, panel, in, kPanel]. For the input's gradient, filters are turned round and change roles with
// channels.
template <int N>
Tensor filters_at_points(const Tensor& w, bool turned) {
  constexpr int64_t kPanel = 2 * N;
  const int64_t channels = w.size(1);
  const int64_t ins = w.size(turned ? 0 : 1);
  const int64_t outs = w.size(turned ? 1 : 0);
  const int64_t panels = ceil_div(outs, kPanel);
  const PointsMemory all(1, panels * ins, kPanel);
  const Points points = all.of(0);
  if (outs % kPanel != 0) points.clear();
  const float* values = read<float>(w);
  const int64_t in_step = turned ? 9 * channels : 1;
  const int64_t out_step = turned ? 1 : 9 * channels;
  in_parallel(panels * ins, true, [&](int64_t first, int64_t last) {
    compiled_for<N>([&] {
      for (int64_t row = first; row < last; ++row) {
        for (int64_t out = row / ins * kPanel; out < lesser((row / ins + 1) * kPanel, outs); out += N) {
          const float* filter = values + row % ins * in_step + out * out_step;
          float* to = points.data + row * kPanel + out % kPanel;
          transform<N, FromFilter>(
              [&](int r, int c, Floats<N>& value) {
                const float* p = filter + (turned ? 8 - r * 3 - c : r * 3 + c) * channels;
                [&]<int... n>(std::integer_sequence<int, n...>) { value = Floats<N>{p[n * out_step]...}; }
                (std::make_integer_sequence<int, N>{});
              },
              [&](int r, int c, const Floats<N>& value) {
                vector_at<N>(to + (r * 6 + c) * points.stride) = value;
              });
        }
      }
    });
  });
  return all.memory;
}

// How many tiles and filters one thread gets.
struct Portion {
  int64_t tiles, filters;
};

// Threads with the same tiles each transform them, and threads with the same filters each read those, once
// for every `block` of tiles. This finds the cheapest mix, by rough costs in multiply-adds at a point.
Portion portion_of(int64_t tiles, int64_t filters, int64_t panel, int64_t block) {
  constexpr int64_t kTransformCost = 24, kReadCost = 16;
  const auto cost = [&](Portion p) {
    return p.tiles * (p.filters + kTransformCost) + kReadCost * p.filters * ceil_div(p.tiles, block);
  };
  const int64_t threads = num_threads();
  const int64_t panels = ceil_div(filters, panel);
  Portion best{};
  for (int64_t ways = 1; ways <= lesser(threads, panels); ++ways) {
    const Portion next{round_up(ceil_div(tiles, threads / ways), 2), ceil_div(panels, ways) * panel};
    if (ways == 1 || cost(next) < cost(best)) best = next;
  }
  return best;
}

template <int N>
bool correlate(const Tensor& y, const Tensor& x, const Tensor& filters, Size2 padding, bool adds) {
  constexpr int64_t kPanel = 2 * N;
  const Tiled<const float> input(read<float>(x), x, y, padding);
  const Tiled<float> output(write<float>(y), y, y);
  const float* weights = read<float>(filters);
  const int64_t stride = filters.numel() / kPoints;
  const int64_t depth = input.channels;
  // Filters that outgrow the cache must serve more tiles each time that they are read.
  const int64_t most = depth * output.channels > 128 * 128 ? 48 : 24;
  const Portion portion = portion_of(input.count, output.channels, kPanel, most);
  const int64_t block = round_up(even_part(portion.tiles, most), 2);
  const int64_t ways = ceil_div(output.channels, portion.filters);
  const int64_t workers = ceil_div(input.count, portion.tiles) * ways;
  const std::vector<float> zeros(depth);
  const PointsMemory all_patches(workers, block, depth);
  const PointsMemory all_products(workers, block, lesser(kBand, portion.filters));
  std::atomic<bool> tame = true;
  const auto work = [&](int64_t worker, Span tiles, Span own_filters) {
    const Points patches = all_patches.of(worker);
    const Points products = all_products.of(worker);
    if (!to_points<FromPatch>(input, tiles, {0, depth}, zeros.data(), patches)) tame = false;
    if (tiles.count % 2 != 0) patches.clear_row(tiles.count);  // which is multiplied too
    const int64_t bands = ceil_div(own_filters.count, kBand);
    for (int64_t index = 0; index < bands; ++index) {
      const Span band = span_of(index, kBand, own_filters);
      const auto ahead = [&](int64_t steps) {
        if (index < bands - 1 || portion.tiles == block) return std::array<Lookahead, 2>{};
        return std::array{input.after(tiles, 6, steps),
                          ways == 1 ? output.after(tiles, 4, steps) : Lookahead()};
      };
      multiply<N>(round_up(tiles.count, 2), band.count, ahead, [&](int point, int64_t panel) {
        const float* b = weights + point * stride + (band.first + panel * kPanel) * depth;
        return PanelProduct<N>{patches.at(point), depth, 1,    b, kPanel, products.at(point) + panel * kPanel,
                               products.row,      depth, false};
      });
      to_tiles<N>(products, tiles, band, adds, output);
    }
  };
  in_parallel(workers, true, [&](int64_t first, int64_t last) {
    for (int64_t worker = first; worker < last; ++worker) {
      const Span tiles = span_of(worker / ways, portion.tiles, input.count);
      for (int64_t index = 0; index * block < tiles.count; ++index)
        work(worker, span_of(index, block, tiles), span_of(worker % ways, portion.filters, output.channels));
    }
  });
  return tame;
}

// From sums [slab, band] at the points to that slab of the channels of filters [band, 3, 3, C].
template <int N>
void to_filters(const Points& sums, int64_t slab, int64_t count, float* filters, int64_t channels) {
  compiled_for<N>([&] {
    constexpr int64_t kLine = 16;  // channels, so that the filters are written in whole cache lines
    alignas(64) float taps[9][kLine][N];
    for (int64_t first = 0; first < slab; first += kLine) {
      const int64_t length = lesser(kLine, slab - first);
      for (int64_t k = 0; k < count; k += N) {
        for (int64_t i = 0; i < length; ++i) {
          transform<N, ToFilter>(
              [&](int r, int c, Floats<N>& value) {
                value = vector_at<N>(sums.at(r * 6 + c) + (first + i) * sums.row + k);
              },
              [&](int r, int c, const Floats<N>& value) { vector_at<N>(taps[r * 3 + c][i]) = value; });
        }
        for (int tap = 0; tap < 9; ++tap)
          transpose_floats(taps[tap][0], N, filters + (k * 9 + tap) * channels + first, 9 * channels, length,
                           N);
      }
    }
  });
}

// Here the products sum over tiles. A task has a share of those, and the shares are added at the end. Where
// shares and bands are too few for the threads, the input's channels are cut into slabs as well.
template <int N>
bool weight_gradient(const Convolution& p) {
  constexpr int64_t kPanel = 2 * N;
  constexpr int64_t kBlock = 32;
  const Tiled<const float> input(read<float>(p.x), p.x, p.y, p.padding);
  const Tiled<const float> output(read<float>(p.y), p.y, p.y);
  const int64_t depth = input.channels;
  const int64_t bands = ceil_div(output.channels, kBand);
  const int64_t blocks = ceil_div(input.count, kBlock);
  const auto shares = int64_t(std::bit_floor(uint64_t(greater<int64_t>(lesser(blocks / 4, 32 / bands), 1))));
  constexpr int64_t kDeepest = 128;  // so that a task's sums stay in the L2 cache
  const int64_t wanted = greater(ceil_div(num_threads(), shares * bands), ceil_div(depth, kDeepest));
  const int64_t deep = lesser(round_up(ceil_div(depth, wanted), 16), depth);
  const int64_t slabs = ceil_div(depth, deep);
  const int64_t tasks = shares * bands * slabs;
  const int64_t workers = lesser<int64_t>(tasks, num_threads());
  const Tensor parts = shares > 1 ? empty({shares, p.w.numel()}) : p.w;
  float* results = write<float>(parts);
  const std::vector<float> zeros(greater(deep, kBand));
  const PointsMemory all_patches(workers, kBlock, deep);
  const PointsMemory all_gradients(workers, kBlock, lesser(kBand, round_up(output.channels, kPanel)));
  const PointsMemory all_sums(workers, deep, all_gradients.row);
  std::atomic<bool> tame = true;
  const auto work = [&](int64_t worker, int64_t share, Span band, Span slab) {
    const Points patches = all_patches.of(worker);
    const Points gradients = all_gradients.of(worker);
    const Points sums = all_sums.of(worker);
    if (band.count % kPanel != 0) gradients.clear();  // a panel reaches past the last filter
    const int64_t begin = blocks * share / shares;
    for (int64_t block = begin; block < blocks * (share + 1) / shares; ++block) {
      const Span tiles = span_of(block, kBlock, input.count);
      if (!to_points<FromPatch>(input, tiles, slab, zeros.data(), patches)) tame = false;
      if (!to_points<FromTile>(output, tiles, band, zeros.data(), gradients)) tame = false;
      const auto ahead = [&](int64_t steps) {
        return std::array{slabs == 1 ? input.after(tiles, 6, steps) : Lookahead(),
                          bands == 1 ? output.after(tiles, 4, steps) : Lookahead()};
      };
      multiply<N>(slab.count, band.count, ahead, [&](int point, int64_t panel) {
        return PanelProduct<N>{patches.at(point), 1,
                               patches.row,       gradients.at(point) + panel * kPanel,
                               gradients.row,     sums.at(point) + panel * kPanel,
                               sums.row,          tiles.count,
                               block > begin};
      });
    }
    float* filters = results + (share * output.channels + band.first) * 9 * depth;
    to_filters<N>(sums, slab.count, band.count, filters + slab.first, depth);
  };
  in_parallel(workers, true, [&](int64_t first, int64_t last) {
    for (int64_t task = tasks * first / workers; task < tasks * last / workers; ++task) {
      work(first, task / (bands * slabs), span_of(task / slabs % bands, kBand, output.channels),
           span_of(task % slabs, deep, depth));
    }
  });
  if (shares > 1) launch(Device::CPU, ChannelSum{p.w, parts, {shares, p.w.numel()}, 1});
  return tame;
}

}  // namespace

bool suits_winograd(const Convolution& p) {
  const auto fills_vectors = [](int64_t channels) { return channels >= 16 && channels % 8 == 0; };
  const int64_t tiles = p.y.size(0) * ceil_div(p.y.size(2), 4) * ceil_div(p.y.size(3), 4);
  return vector_floats() >= 8 && p.x.dtype() == DType::Float32 && p.x.layout() == Layout::ChannelsLast &&
         p.groups == 1 && p.w.size(2) == 3 && p.w.size(3) == 3 && p.stride == Size2(1) &&
         p.dilation == Size2(1) && greater(p.padding.height, p.padding.width) <= 2 &&
         fills_vectors(p.x.size(1)) && fills_vectors(p.y.size(1)) && tiles >= 16 &&
         6 * tiles <= p.y.numel() / p.y.size(1) && !environment_flag("BALLAST_NO_WINOGRAD");
}

bool convolve_by_winograd(ConvolutionPass pass, const Convolution& p) {
  const bool backward = pass == ConvolutionPass::InputGradient;
  const Tensor& source = backward ? p.y : p.x;
  const Tensor& result = backward ? p.x : p.y;
  if (p.adds && !is_tame(source)) return false;  // once a part has been added, there is no way back
  bool tame = false;
  with_vectors_for(result.size(1), [&]<int N> {
    if (pass == ConvolutionPass::WeightGradient) return void(tame = weight_gradient<N>(p));
    const auto transformed = [&] { return is_tame(p.w) ? filters_at_points<N>(p.w, backward) : Tensor(); };
    const Tensor filters =
        backward ? transformed() : kept_filters(p.w, {p.w.size(0), p.w.size(1), N}, transformed);
    const Size2 padding = backward ? Size2(2 - p.padding.height, 2 - p.padding.width) : p.padding;
    tame = filters.defined() && (correlate<N>(result, source, filters, padding, p.adds) || p.adds);
  });
  static LaunchCounter launches("Winograd");
  if (tame) launches.add();
  return tame;
}

}  // namespace ballast::detail
