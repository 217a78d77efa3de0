#include <ballast/cuda/executor/launch.cuh>
#include <ballast/cuda/ops/channel_copies.h>

namespace ballast::detail {
namespace {

// In either layout a tensor is [outer, inner], and its repetition is [outer, times, inner].
template <class T>
struct ChannelCopies {
  static constexpr int kEach = 4;  // loads in flight

  const T* from;
  T* to;
  int64_t count;  // of the smaller tensor
  int64_t times;
  Divisor inner;
  bool folds, adds;

  __device__ void operator()(int64_t thread) const {
    const int64_t first = thread / kBlock * kBlock * kEach + thread % kBlock;
    int64_t copies[kEach];
    float values[kEach] = {};
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      const int64_t i = lesser(first + j * kBlock, count - 1);
      copies[j] = i + inner.divide(i).quotient * (times - 1) * inner.value();
      if (!folds || adds) values[j] = widen(folds ? to[i] : from[i]);
    }
    for (int64_t copy = 0; copy < times; ++copy) {
#pragma unroll
      for (int j = 0; j < kEach; ++j) {
        const int64_t at = copies[j] + copy * inner.value();
        if (folds) values[j] += widen(from[at]);
        if (!folds && first + j * kBlock < count) to[at] = convert<T>(values[j]);
      }
    }
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      if (folds && first + j * kBlock < count) to[first + j * kBlock] = convert<T>(values[j]);
    }
  }
};

void copy_channels(const Tensor& to, const Tensor& from, bool folds, bool adds) {
  const Tensor& x = folds ? to : from;
  const int64_t times = (folds ? from : to).size(1) / x.size(1);
  const Divisor inner(x.layout() == Layout::ChannelsLast ? 1 : x.shape().numel(2));
  with_short_float(x.dtype(), [&]<class T>(T) {
    const ChannelCopies<T> copies{read<T>(from), write<T>(to), x.numel(), times, inner, folds, adds};
    const int64_t blocks = ceil_div(x.numel(), kBlock * copies.kEach);
    launch_kernel(for_each_kernel<ChannelCopies<T>>, blocks, blocks * kBlock, copies);
  });
}

}  // namespace

void repeat_channels(const Tensor& wide, const Tensor& x) { copy_channels(wide, x, false, false); }
void fold_channels(const Tensor& x, const Tensor& wide, bool adds) { copy_channels(x, wide, true, adds); }

}  // namespace ballast::detail
