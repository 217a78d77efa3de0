#include <ballast/core/base/parallel.h>
#include <ballast/core/cpu/dense.h>
#include <ballast/core/cpu/kept_filters.h>
#include <ballast/core/cpu/regions.h>
#include <ballast/core/cpu/register_tile.h>
#include <ballast/core/cpu/simd.h>
#include <ballast/core/cpu/transpose.h>
#include <ballast/core/kernels/kernel.h>
#include <ballast/core/runtime/launch_count.h>
#include <ballast/core/threads.h>

#include <array>
#include <bit>

// Each pass is a sum of small matrix products that read the images where they lie. The result's channels are
// cut into panels of a few vectors of N floats, which all lie within one group.
namespace ballast::detail {
namespace {

// Adjacent floats of the source that meet adjacent rows of a panel: a tap's channels, or those of several.
struct Strip {
  int64_t source, row, length;

  // The part that meets these rows. If there is none, its length is not positive.
  Strip within(RowRange rows) const {
    const int64_t first = greater(row, rows.begin);
    return {source + first - row, first, lesser(row + length, rows.end) - first};
  }
};

struct Panel {
  int64_t first, width;  // in the result's channels
  int64_t source;        // the first channel of its group
};

// A matrix of broadcast values, times one of vectors.
template <int N, int kRows, int kVectors>
struct ProductTile {
  Floats<N> sums[kRows][kVectors] = {};

  void add(const float* a, int64_t a_row, int64_t a_column, const float* b, int64_t depth) {
    const float* const end = b + depth * kVectors * N;
#pragma GCC unroll 2
    for (; b != end; b += kVectors * N, a = settled(a + a_column)) {
#pragma GCC unroll 16
      for (int i = 0; i < kRows * kVectors; ++i)
        sums[i / kVectors][i % kVectors] += a[i / kVectors * a_row] * vector_at<N>(b + i % kVectors * N);
    }
  }

  void store(float* c, int64_t c_row, bool adds) const {
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) {
      Floats<N>& to = vector_at<N>(c + i / kVectors * c_row + i % kVectors * N);
      to = adds ? to + sums[i / kVectors][i % kVectors] : sums[i / kVectors][i % kVectors];
    }
  }
};

// With four rows, the sums of a full panel leave just enough of AVX2's 16 registers.
constexpr int64_t widest_panel(int64_t n) { return n == 16 ? 4 * n : 3 * n; }

template <int N, class F>
void with_vectors_of(const Panel& panel, const F& f) {
  if constexpr (widest_panel(N) == 4 * N) {
    if (panel.width == 4 * N) return f.template operator()<4>();
  }
  if (panel.width == 3 * N) return f.template operator()<3>();
  panel.width == 2 * N ? f.template operator()<2>() : f.template operator()<1>();
}

// One pass of a problem. Its filters are [panel, tap, channel of the source, channel of the panel].
class DensePass {
 public:
  DensePass(const Convolution& p, bool backward, int64_t n)
      : source(backward ? p.y : p.x),
        result(backward ? p.x : p.y),
        ins(source.size(1) / p.groups),
        depth(p.w.shape().numel(2) * ins),
        regions(p, backward, source.size(1), result.size(1)) {
    const int64_t outs = result.size(1) / p.groups;
    for (int64_t first = 0; first < result.size(1); first += panels.back().width) {
      const int64_t left = outs - first % outs;
      panels.push_back({first, left == widest_panel(n) + n ? left - 2 * n : lesser(left, widest_panel(n)),
                        first / outs * ins});
    }
    for (const Region& region : regions.all) {
      std::vector<Strip>& own = strips_.emplace_back();
      for (const Tap& tap : region.taps) {
        const bool joins = !own.empty() && own.back().source + own.back().length == tap.source &&
                           own.back().row + own.back().length == tap.filter * ins;
        joins ? void(own.back().length += ins) : own.push_back({tap.source, tap.filter * ins, ins});
      }
    }
    // Two bands fit the L2 cache, unless they would have too few pixels to repay reading the filters.
    constexpr int64_t kBandFloats = 24 << 10;
    const int64_t floats = regions.result.row + regions.source.row * source.size(2) / result.size(2);
    const int64_t rows = greater(kBandFloats / floats, ceil_div(kPiece, result.size(3)));
    bands_ = greater<int64_t>(regions.rows / rows, 1);
  }

  int64_t bands() const { return regions.images * bands_; }
  bool worth_threads() const { return result.numel() * depth >= 16 * kParallelElements; }

  // Calls f(strips, run, ahead) for pieces of a band, with `run` counted from the start of the tensors. Each
  // call must advance `ahead` as often as `tiles(pixels)` says.
  template <class Tiles, class F>
  void for_each_piece(int64_t band, const float* sources, const float* results, const Tiles& tiles,
                      const F& f) const {
    const RowRange rows = rows_of(band);
    const int64_t pixels = (rows.end - rows.begin) * result.size(3);
    const int64_t source_image = source.numel() / regions.images;
    const int64_t result_image = result.numel() / regions.images;
    std::array<Lookahead, 2> ahead;
    if (band + 1 < bands()) {
      const RowRange next = rows_of(band + 1);
      const RowRange read = regions.source_rows(next);
      const int64_t image = (band + 1) / bands_;
      ahead = {Lookahead(sources + image * source_image + read.begin * regions.source.row,
                         (read.end - read.begin) * regions.source.row, tiles(pixels)),
               Lookahead(results + image * result_image + next.begin * regions.result.row,
                         (next.end - next.begin) * regions.result.row, tiles(pixels))};
    }
    regions.for_each_run(rows, [&](const Region& region, PixelRun run) {
      run.source += band / bands_ * source_image;
      run.result += band / bands_ * result_image;
      const int64_t piece = ceil_div(ceil_div(run.count, greater<int64_t>(run.count / kPiece, 1)), 4) * 4;
      for (int64_t left = run.count; left > 0; left -= piece) {
        run.count = lesser(piece, left);
        f(strips_[&region - regions.all.data()], run, ahead);
        run.source += piece * run.source_step;
        run.result += piece * run.result_step;
      }
    });
  }

  // A piece has from this many pixels to twice as many, if its run has.
  static constexpr int64_t kPiece = 64;

  Tensor source, result;
  int64_t ins, depth;
  Regions regions;
  std::vector<Panel> panels;

 private:
  RowRange rows_of(int64_t band) const {
    return {regions.rows * (band % bands_) / bands_, regions.rows * (band % bands_ + 1) / bands_};
  }

  std::vector<std::vector<Strip>> strips_;  // for each region
  int64_t bands_;
};

// Shares out the pairs of a part and a panel, and calls f(part, panels) for those that one thread has of a
// part.
template <int N, class F>
void in_parts_and_panels(const DensePass& pass, int64_t parts, const F& f) {
  const int64_t count = std::ssize(pass.panels);
  in_parallel(parts * count, pass.worth_threads(), [&](int64_t first, int64_t last) {
    for (int64_t end = 0; first < last; first = end) {
      end = lesser((first / count + 1) * count, last);
      compiled_for<N>([&] { f(first / count, std::span(pass.panels).subspan(first % count, end - first)); });
    }
  });
}

// Shares out the filters, and calls f(panel, rows) for a few of a panel's rows at a time.
template <int N, class F>
void in_rows_of_panels(const DensePass& pass, const F& f) {
  constexpr int64_t kRows = 16;  // a cache line of each filter
  in_parts_and_panels<N>(pass, ceil_div(pass.depth, kRows), [&](int64_t part, std::span<const Panel> panels) {
    for (const Panel& panel : panels)
      f(panel, RowRange{part * kRows, lesser((part + 1) * kRows, pass.depth)});
  });
}

template <int N>
Tensor filters_in_panels(const DensePass& pass, const Tensor& w, bool backward) {
  Tensor filters = empty({w.numel()});
  float* all = write<float>(filters);
  const float* weights = read<float>(w);
  const int64_t area = w.shape().numel(2);
  const int64_t channels = w.size(1);
  in_rows_of_panels<N>(pass, [&](const Panel& panel, RowRange rows) {
    float* to = all + panel.first * pass.depth + rows.begin * panel.width;
    if (!backward) {
      return transpose_floats(weights + panel.first * pass.depth + rows.begin, pass.depth, to, panel.width,
                              panel.width, rows.end - rows.begin);
    }
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t filter = panel.source + row % pass.ins;
      const float* from = weights + (filter * area + row / pass.ins) * channels + panel.first % channels;
      for (int64_t lane = 0; lane < panel.width; lane += N, to += N)
        vector_at<N>(to) = vector_at<N>(from + lane);
    }
  });
  return filters;
}

template <int N>
void convolve_panels(const DensePass& pass, const Tensor& filters, bool adds) {
  const float* weights = read<float>(filters);
  const float* sources = read<float>(pass.source);
  float* results = write<float>(pass.result);
  in_parts_and_panels<N>(pass, pass.bands(), [&](int64_t band, std::span<const Panel> panels) {
    const auto tiles = [&](int64_t pixels) { return pixels / 4 * std::ssize(panels); };
    const auto piece = [&](const std::span<const Strip> strips, const PixelRun run, auto& ahead) {
      for (const Panel panel : panels) {
        const float* own = weights + panel.first * pass.depth;
        const float* source = sources + (strips.empty() ? 0 : run.source + panel.source);
        float* result = results + run.result + panel.first;
        with_vectors_of<N>(panel, [&, adds]<int kVectors> {
          in_fours(run.count, [&]<int kPixels>(int64_t pixel) {
            for (Lookahead& one : ahead) one.advance();
            ProductTile<N, kPixels, kVectors> tile;
            for (const Strip& strip : strips) {
              tile.add(source + pixel * run.source_step + strip.source, run.source_step, 1,
                       own + strip.row * kVectors * N, strip.length);
            }
            tile.store(result + pixel * run.result_step, run.result_step, adds);
          });
        });
      }
    };
    pass.for_each_piece(band, sources, results, tiles, piece);
  });
}

// A task sums a share of the bands for one panel. The shares depend on the shape alone, and are added in
// order. Where that leaves threads idle, each panel's rows are cut into slabs, which changes no sum.
template <int N>
void correlate_panels(const DensePass& pass, const Tensor& w) {
  const int64_t size = w.numel();
  const int64_t wanted = lesser<int64_t>((pass.source.numel() + pass.result.numel()) / (8 * size), 32);
  const auto shares = int64_t(std::bit_floor(uint64_t(std::clamp<int64_t>(wanted, 1, pass.bands()))));
  const int64_t deep =
      ceil_div(ceil_div(pass.depth, ceil_div(num_threads(), shares * std::ssize(pass.panels))), 16) * 16;
  const int64_t slabs = ceil_div(pass.depth, deep);
  const Tensor parts = empty({shares, size});
  float* sums = write<float>(parts);
  const float* sources = read<float>(pass.source);
  const float* results = read<float>(pass.result);
  in_parts_and_panels<N>(pass, shares * slabs, [&](int64_t part, std::span<const Panel> panels) {
    const int64_t share = part / slabs;
    const RowRange slab{part % slabs * deep, lesser((part % slabs + 1) * deep, pass.depth)};
    float* all = sums + share * size;
    for (const Panel& panel : panels) {
      float* own = all + panel.first * pass.depth;
      std::fill(own + slab.begin * panel.width, own + slab.end * panel.width, 0.0F);
    }
    const auto tiles = [&](int64_t pixels) {
      return greater<int64_t>(pixels / (2 * DensePass::kPiece), 1) * ceil_div(slab.end - slab.begin, 4) *
             std::ssize(panels);
    };
    const auto piece = [&](const std::span<const Strip> strips, const PixelRun run, auto& ahead) {
      for (const Panel panel : panels) {
        with_vectors_of<N>(panel, [&]<int kVectors> {
          alignas(64) float gradients[2 * DensePass::kPiece * kVectors * N];
          for (int64_t pixel = 0; pixel < run.count; ++pixel) {
            const float* from = results + run.result + pixel * run.result_step + panel.first;
            for (int i = 0; i < kVectors; ++i)
              vector_at<N>(gradients + (pixel * kVectors + i) * N) = vector_at<N>(from + i * N);
          }
          for (const Strip& whole : strips) {
            const Strip strip = whole.within(slab);
            if (strip.length <= 0) continue;
            const float* source = sources + run.source + panel.source + strip.source;
            float* own = all + panel.first * pass.depth + strip.row * kVectors * N;
            in_fours(strip.length, [&]<int kRows>(int64_t row) {
              for (Lookahead& one : ahead) one.advance();
              ProductTile<N, kRows, kVectors> tile;
              tile.add(source + row, 1, run.source_step, gradients, run.count);
              tile.store(own + row * kVectors * N, kVectors * N, true);
            });
          }
        });
      }
    };
    for (int64_t band = pass.bands() * share / shares; band < pass.bands() * (share + 1) / shares; ++band)
      pass.for_each_piece(band, sources, results, tiles, piece);
  });
  float* weights = write<float>(w);
  in_rows_of_panels<N>(pass, [&](const Panel& panel, RowRange rows) {
    const int64_t count = rows.end - rows.begin;
    float* total = sums + panel.first * pass.depth + rows.begin * panel.width;
    for (int64_t share = 1; share < shares; ++share) {
      for (int64_t i = 0; i < count * panel.width; i += N)
        vector_at<N>(total + i) += vector_at<N>(total + share * size + i);
    }
    transpose_floats(total, panel.width, weights + panel.first * pass.depth + rows.begin, pass.depth, count,
                     panel.width);
  });
}

}  // namespace

bool suits_dense(ConvolutionPass pass, const Convolution& p) {
  // Each piece reads all weights, so they must stay near. But with AVX2 oneDNN's gradients are slower still,
  // once there are enough pixels to repay arranging the weights.
  const bool outruns_onednn =
      vector_floats() == 8 && pass != ConvolutionPass::Output && p.y.numel() / p.y.size(1) >= 256;
  const int64_t most_weights = outruns_onednn ? 4 << 20 : 160 << 10;
  const int64_t outs = (pass == ConvolutionPass::InputGradient ? p.x : p.y).size(1) / p.groups;
  return vector_floats() >= 8 && p.x.dtype() != DType::Float64 && p.x.layout() == Layout::ChannelsLast &&
         outs % 8 == 0 && p.w.numel() <= most_weights && has_regions(p) &&
         !environment_flag("BALLAST_NO_DIRECT");
}

void convolve_dense(ConvolutionPass pass, const Convolution& p) {
  static LaunchCounter launches("filters in lanes");
  launches.add();
  const bool backward = pass == ConvolutionPass::InputGradient;
  with_vectors_for((backward ? p.x : p.y).size(1) / p.groups, [&]<int N> {
    const DensePass work(p, backward, N);
    if (pass == ConvolutionPass::WeightGradient) return correlate_panels<N>(work, p.w);
    const auto arrange = [&] { return filters_in_panels<N>(work, p.w, backward); };
    convolve_panels<N>(
        work, backward ? arrange() : kept_filters(p.w, {p.w.size(0), work.depth, p.groups, N}, arrange),
        p.adds);
  });
}

}  // namespace ballast::detail
