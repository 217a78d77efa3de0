#include <ballast/core/runtime/launch_count.h>
#include <ballast/cuda/executor/launch.cuh>
#include <ballast/cuda/ops/stray_nans.h>

namespace ballast::detail {
namespace {

constexpr int kSampledChannels = 8;  // by one thread at a time
constexpr int kMostSearchBlocks = 1024;

// A tensor of four axes. cuDNN takes none with 2^31 elements.
template <class T>
struct FourAxes {
  T* values;
  int sizes[4], strides[4];

  FourAxes(const Tensor& x, T* its_values) : values(its_values) {
    for (int axis = 0; axis < 4; ++axis) {
      sizes[axis] = static_cast<int>(x.size(axis));
      strides[axis] = static_cast<int>(x.strides()[axis]);
    }
  }
  __device__ T& at(int n, int c, int row, int column) const {
    return values[n * strides[0] + c * strides[1] + row * strides[2] + column * strides[3]];
  }
};

struct WindowAxis {
  int64_t stride, padding, dilation;

  // The place in the source that `tap` joins to a place in the result. Outside the source if there is none.
  __device__ int64_t source(bool forward, int place, int tap) const {
    if (forward) return place * stride - padding + tap * dilation;
    const int64_t distance = place + padding - tap * dilation;
    return distance % stride == 0 ? distance / stride : -1;
  }
  // One place of the source reaches a run of at least this many in the result, unless an edge cuts it short.
  int least_reach(bool forward, int64_t filter) const {
    return static_cast<int>(dilation > 1 ? 1 : std::max<int64_t>(forward ? filter / stride : filter, 1));
  }
};

// The pixels of the result that are read first: the edges, and enough others to meet every such run.
template <class T>
struct SampledPixels {
  FourAxes<T> result;
  int row_step, column_step;
  bool channels_last;
  Divisor rows, columns, octets;
  unsigned count;

  __device__ bool finite_at(unsigned index) const {
    int octet = channels_last ? take_digit(index, octets) : 0;
    const int column = lesser(take_digit(index, columns) * column_step, result.sizes[3] - 1);
    const int row = lesser(take_digit(index, rows) * row_step, result.sizes[2] - 1);
    if (!channels_last) octet = take_digit(index, octets);
    float zero = 0;
#pragma unroll
    for (int i = 0; i < kSampledChannels; ++i) {
      const int channel = lesser(octet * kSampledChannels + i, result.sizes[1] - 1);
      zero += 0 * widen(result.at(static_cast<int>(index), channel, row, column));
    }
    return zero == 0;
  }
};

template <class T>
__global__ void __launch_bounds__(kBlock)
    search_kernel(const __grid_constant__ SampledPixels<T> p, int32_t* found) {
  await_earlier_kernels();
  bool finite = true;
  for (unsigned i = blockIdx.x * kBlock + threadIdx.x; i < p.count; i += gridDim.x * kBlock)
    finite &= p.finite_at(i);
  const int any = __syncthreads_or(!finite);
  if (threadIdx.x == 0) found[blockIdx.x] = any;
}

template <class T>
struct PlainConvolution {
  FourAxes<T> result;
  FourAxes<const T> source, w;
  WindowAxis down, across;
  int groups;
  bool forward;

  __device__ float value(int n, int channel, int row, int column) const {
    const int width = result.sizes[1] / groups;
    const int depth = source.sizes[1] / groups;
    const int first = channel / width * depth;
    float sum = 0;
#pragma unroll 1
    for (int tap = 0; tap < w.sizes[2] * w.sizes[3] && !isnan(sum); ++tap) {
      const int r = tap / w.sizes[3], s = tap % w.sizes[3];
      const int64_t y = down.source(forward, row, r), x = across.source(forward, column, s);
      const bool inside = y >= 0 && y < source.sizes[2] && x >= 0 && x < source.sizes[3];
      if (!inside && !forward) continue;
#pragma unroll 1
      for (int c = 0; c < depth; ++c) {
        const T weight = forward ? w.at(channel, c, r, s) : w.at(first + c, channel % width, r, s);
        sum += widen(weight) * (inside ? widen(source.at(n, first + c, int(y), int(x))) : 0);
      }
    }
    return sum;
  }
};

template <class T>
__global__ void __launch_bounds__(kBlock) mend_kernel(const __grid_constant__ PlainConvolution<T> p,
                                                      unsigned count, const int32_t* found, int searches) {
  await_earlier_kernels();
  int any = 0;
  for (int i = threadIdx.x; i < searches; i += kBlock) any |= found[i];
  if (__syncthreads_or(any) == 0) return;
  for (unsigned i = blockIdx.x * kBlock + threadIdx.x; i < count; i += gridDim.x * kBlock) {
    if (!isnan(widen(p.result.values[i]))) continue;
    const auto index = [&](int axis) {
      return static_cast<int>(i) / p.result.strides[axis] % p.result.sizes[axis];
    };
    p.result.values[i] = convert<T>(p.value(index(0), index(1), index(2), index(3)));
  }
}

template <class T>
void mend_as(bool forward, const Convolution& p) {
  const Tensor& result = forward ? p.y : p.x;
  const Tensor& source = forward ? p.x : p.y;
  const PlainConvolution<T> plain{{result, write<T>(result)},
                                  {source, read<T>(source)},
                                  {p.w, read<T>(p.w)},
                                  {p.stride.height, p.padding.height, p.dilation.height},
                                  {p.stride.width, p.padding.width, p.dilation.width},
                                  static_cast<int>(p.groups),
                                  forward};
  const int row_step = plain.down.least_reach(forward, p.w.size(2));
  const int column_step = plain.across.least_reach(forward, p.w.size(3));
  const int64_t rows = ceil_div(result.size(2) - 1, row_step) + 1;
  const int64_t columns = ceil_div(result.size(3) - 1, column_step) + 1;
  const int64_t octets = ceil_div(result.size(1), kSampledChannels);
  const SampledPixels<T> samples{
      plain.result,    row_step,
      column_step,     result.layout() == Layout::ChannelsLast,
      Divisor(rows),   Divisor(columns),
      Divisor(octets), static_cast<unsigned>(result.size(0) * rows * columns * octets)};
  const auto blocks = static_cast<int>(std::min<int64_t>(ceil_div(samples.count, kBlock), kMostSearchBlocks));
  const Tensor found = empty({blocks}, {DType::Int32, Device::CUDA});
  launch_kernel(search_kernel<T>, blocks, samples, write<int32_t>(found));
  launch_kernel(mend_kernel<T>, std::min(blocks, kMostSearchBlocks / 4), plain,
                static_cast<unsigned>(result.numel()), read<int32_t>(found), blocks);
}

}  // namespace

void mend_stray_nans(ConvolutionPass pass, const Convolution& problem) {
  static LaunchCounter launches("GPU stray NaNs");
  launches.add();
  with_short_float(problem.x.dtype(),
                   [&]<class T>(T) { mend_as<T>(pass == ConvolutionPass::Output, problem); });
}

}  // namespace ballast::detail
