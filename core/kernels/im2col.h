#pragma once

#include <ballast/core/backend/convolution.h>
#include <ballast/core/backend/elementwise.h>
#include <ballast/core/backend/matmul.h>
#include <ballast/core/kernels/kernel.h>

// Convolution as matrix products over unfolded patches. It works channels-last, on a few images at a time:
// a row of `columns` is one output pixel, laid out as [group, filter row, filter column, channel].
#include <array>

namespace ballast::detail {

struct Patches {
  struct Axis {
    int64_t in, out, size, stride, padding, dilation;
  };
  Axis rows, columns;
  int64_t groups, depth;  // depth: channels per group

  explicit Patches(const Convolution& p)
      : rows{p.x.size(2), p.y.size(2), p.w.size(2), p.stride.height, p.padding.height, p.dilation.height},
        columns{p.x.size(3), p.y.size(3), p.w.size(3), p.stride.width, p.padding.width, p.dilation.width},
        groups(p.groups),
        depth(p.w.size(1)) {}

  BALLAST_INLINE int64_t length() const { return rows.size * columns.size * depth; }
};

// One call copies one filter row of one group of one output pixel, or a share of it in a team.
template <class T>
struct Unfold {
  T* columns;
  const T* x;
  Patches p;
  Divisor filter_rows, groups, width, height;

  template <class Team>
  BALLAST_INLINE void operator()(int64_t index, const Team& team) const {
    const auto [patch, r] = filter_rows.divide(index);
    const auto [pixel, group] = groups.divide(patch);
    const auto [line, column] = width.divide(pixel);
    const auto [image, row] = height.divide(line);
    const int64_t in_row = row * p.rows.stride - p.rows.padding + r * p.rows.dilation;
    for (int64_t s = 0; s < p.columns.size; ++s) {
      const int64_t in_column = column * p.columns.stride - p.columns.padding + s * p.columns.dilation;
      T* __restrict__ to = columns + (index * p.columns.size + s) * p.depth;
      if (in_row < 0 || in_row >= p.rows.in || in_column < 0 || in_column >= p.columns.in) {
        for (int64_t c = team.rank; c < p.depth; c += team.size) to[c] = T{};
        continue;
      }
      const T* __restrict__ from =
          x + (((image * p.rows.in + in_row) * p.columns.in + in_column) * p.groups + group) * p.depth;
      for (int64_t c = team.rank; c < p.depth; c += team.size) to[c] = from[c];
    }
  }
};

// One call gathers a pack of channels of one input pixel from every patch that holds it.
template <class T, int N>
struct Fold {
  T* dx;
  const Wide<T>* columns;
  Patches p;
  Divisor packs, groups, width, height, row_stride, column_stride;

  // The output index whose tap reads `in`, or -1.
  BALLAST_INLINE static int64_t reader(int64_t in, int64_t tap, const Patches::Axis& axis,
                                       const Divisor& stride) {
    const int64_t start = in + axis.padding - tap * axis.dilation;
    if (start < 0) return -1;
    const auto [out, rest] = stride.divide(start);
    return rest == 0 && out < axis.out ? out : -1;
  }

  BALLAST_INLINE void operator()(int64_t index) const {
    const auto [slice, pack] = packs.divide(index);
    const auto [pixel, group] = groups.divide(slice);
    const auto [line, column] = width.divide(pixel);
    const auto [image, row] = height.divide(line);
    Wide<T> total[N] = {};
    for (int64_t r = 0; r < p.rows.size; ++r) {
      const int64_t out_row = reader(row, r, p.rows, row_stride);
      for (int64_t s = 0; s < p.columns.size && out_row >= 0; ++s) {
        const int64_t out_column = reader(column, s, p.columns, column_stride);
        if (out_column < 0) continue;
        const int64_t patch =
            ((image * p.rows.out + out_row) * p.columns.out + out_column) * p.groups + group;
        const Wide<T>* from = columns + patch * p.length() + (r * p.columns.size + s) * p.depth + pack * N;
        BALLAST_UNROLL
        for (int k = 0; k < N; ++k) total[k] += from[k];
      }
    }
    BALLAST_UNROLL
    for (int k = 0; k < N; ++k) dx[index * N + k] = convert<T>(total[k]);
  }
};

template <class Exec>
class Im2col {
 public:
  static void convolve(ConvolutionPass pass, const Convolution& problem) {
    Convolution last = problem;
    const std::array operands{&last.x, &last.w, &last.y};
    Tensor& result = *operands.at(result_of(pass));
    const Tensor target = result;
    // The weight gradient is a sum over the chunks, so it is kept wide until the end.
    const DType dtype = pass == ConvolutionPass::WeightGradient ? wide_type(target.dtype()) : target.dtype();
    const TensorOptions options{dtype, target.device(), Layout::ChannelsLast};
    if (target.options() != options) result = empty(target.shape(), options);
    for (Tensor* operand : operands) {
      if (operand != &result) *operand = operand->detach().to(Layout::ChannelsLast);
    }
    in_chunks(pass, last);
    if (!result.is(target))
      backend<CopyBackend>(target.device()).copy(target.shape(), strided(target), strided(result));
  }

 private:
  static void in_chunks(ConvolutionPass pass, const Convolution& problem) {
    const Patches patches(problem);
    const int64_t length = patches.length();
    const int64_t row = problem.groups * length;
    const int64_t filters = problem.y.size(1) / problem.groups;
    const int64_t pixels = problem.y.shape().numel(2);
    const DType dtype =
        pass == ConvolutionPass::InputGradient ? wide_type(problem.x.dtype()) : problem.x.dtype();
    const int64_t images = problem.x.size(0);
    const int64_t chunk =
        lesser(greater<int64_t>(Exec::kScratchBytes / (pixels * row * size_of(dtype)), 1), images);
    const Tensor scratch = empty({chunk * pixels * row}, {dtype, problem.x.device()});
    const auto& matmul = backend<MatmulBackend>(problem.x.device());
    for (int64_t first = 0; first < images; first += chunk) {
      const int64_t count = lesser(chunk, images - first);
      const Tensor x = problem.x.detach().rows(first, count);
      const int64_t m = count * pixels;
      const Matrices columns{scratch, row, false, length};
      const Matrices w{problem.w, length, pass == ConvolutionPass::Output, filters * length};
      const Matrices y{problem.y, problem.y.size(1), pass == ConvolutionPass::WeightGradient, filters,
                       first * problem.y.shape().numel(1)};
      if (pass == ConvolutionPass::InputGradient) {
        matmul.multiply({m, length, filters, y, w, columns, problem.groups});
        fold(x, scratch, patches);
        continue;
      }
      unfold(scratch, x, patches);
      if (pass == ConvolutionPass::Output) {
        matmul.multiply({m, filters, length, columns, w, y, problem.groups});
      } else {
        matmul.multiply({filters, length, m, y, columns, w, problem.groups, 1, first == 0 ? 0.0 : 1.0});
      }
    }
  }

  static void unfold(const Tensor& columns, const Tensor& x, const Patches& p) {
    with_float_type(x.dtype(), [&]<class T>(T) {
      Exec::for_each_team(x.size(0) * p.rows.out * p.columns.out * p.groups * p.rows.size, p.depth,
                          Unfold<T>{write<T>(columns), read<T>(x), p, Divisor(p.rows.size), Divisor(p.groups),
                                    Divisor(p.columns.out), Divisor(p.rows.out)});
    });
  }

  static void fold(const Tensor& dx, const Tensor& columns, const Patches& p) {
    with_float_type(dx.dtype(), [&]<class T>(T) {
      const auto run = [&]<int N>(std::integral_constant<int, N>) {
        Exec::for_each(dx.numel() / N,
                       Fold<T, N>{write<T>(dx), read<Wide<T>>(columns), p, Divisor(p.depth / N),
                                  Divisor(p.groups), Divisor(p.columns.in), Divisor(p.rows.in),
                                  Divisor(p.rows.stride), Divisor(p.columns.stride)});
      };
      if (p.depth % 8 == 0) return run(std::integral_constant<int, 8>{});
      run(std::integral_constant<int, 1>{});
    });
  }
};

}  // namespace ballast::detail
