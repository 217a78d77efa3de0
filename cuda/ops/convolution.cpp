#include <ballast/core/backend/im2col.h>
#include <ballast/core/math_options.h>
#include <ballast/core/runtime/launch_count.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/cuda/libraries/cudnn_convolution.h>
#include <ballast/cuda/ops/depthwise.h>
#include <ballast/cuda/ops/groups.h>
#include <ballast/cuda/ops/narrow.h>
#include <ballast/cuda/ops/pointwise.h>
#include <ballast/cuda/ops/stem.h>
#include <ballast/cuda/ops/stray_nans.h>

#include <algorithm>
#include <bit>

namespace ballast::detail {
namespace {

// For the weight's gradient of a first layer in float32, cuDNN's only deterministic engine without tensor
// cores takes 2.5 times as long as im2col on an H100.
[[maybe_unused]] bool suits_im2col(ConvolutionPass pass, const Convolution& p) {
  const MathOptions math = math_options();
  return pass == ConvolutionPass::WeightGradient && p.x.dtype() == DType::Float32 && p.x.size(1) <= 4 &&
         p.groups == 1 && !p.adds && !math.tf32 && !math.nondeterministic;
}

// Where windows lie side by side, as a vision transformer's patches do, the pixels in a row of one can count
// as channels. That spares cuDNN from padding the few that there are.
[[maybe_unused]] Convolution with_rows_as_channels(Convolution p) {
  const int64_t width = p.w.size(3);
  const int64_t channels = p.x.size(1) * width;
  if (p.x.layout() != Layout::ChannelsLast || p.groups != 1 || p.x.size(1) % 8 == 0 || channels % 8 != 0 ||
      p.stride.width != width || p.dilation.width != 1 || p.padding.width != 0 || p.x.size(3) % width != 0)
    return p;
  p.x = alias(p.x, {p.x.size(0), channels, p.x.size(2), p.x.size(3) / width}, Layout::ChannelsLast);
  p.w = alias(p.w, {p.w.size(0), channels, p.w.size(2), 1}, Layout::ChannelsLast);
  p.stride.width = 1;
  return p;
}

// Whether our kernels for groups are the faster ones, by a survey on Hopper.
bool suits_our_groups(ConvolutionPass pass, const Convolution& p) {
  const int64_t filters = p.w.size(0) / p.groups;
  const int64_t width = std::max(p.w.size(1), filters);
  const int64_t products = width * p.w.shape().numel(2);  // for each value
  // A tile reads this many pixels beyond its own.
  const int64_t halo = std::max((p.w.size(2) - 1) * p.dilation.height, (p.w.size(3) - 1) * p.dilation.width);
  if (width > 128 || halo > (p.x.dtype() == DType::Float32 ? 24 : 12) || !can_convolve_groups(pass, p))
    return false;
  if (p.x.dtype() == DType::Float32 && math_options().tf32) return width < 16 && width != 8;
  if (p.x.dtype() == DType::Float32) return products <= 450 || pass == ConvolutionPass::InputGradient;
  // cuDNN has good kernels for a few widths, but they are channels-last.
  const int64_t least = p.x.layout() != Layout::ChannelsLast      ? 32
                        : pass == ConvolutionPass::WeightGradient ? 8
                                                                  : 16;
  const bool favoured =
      filters == p.w.size(1) && width >= least && std::has_single_bit(static_cast<uint64_t>(width));
  return products <= 512 && !favoured;
}

struct CudaConvolution final : ConvolutionBackend {
  void convolve(ConvolutionPass pass, const Convolution& problem) const override {
    const TracedKernel traced(Device::CUDA, kernel_name(pass));
    if (is_depthwise(pass, problem)) return convolve_depthwise(pass, problem);
    if (suits_our_groups(pass, problem)) return convolve_groups(pass, problem);
    if (is_stem(pass, problem)) return convolve_stem(pass, problem);
    if (is_narrow(pass, problem)) return convolve_narrow(pass, problem);
    if (suits_cublas(problem)) return convolve_pointwise(pass, problem);
#ifdef BALLAST_WITH_CUDNN
    const Convolution deep = with_rows_as_channels(problem);
    if (!suits_im2col(pass, deep) && convolve_with_cudnn(pass, deep)) {
      if (may_have_stray_nans(pass, deep)) mend_stray_nans(pass, deep);
      return;
    }
#endif
    if (can_convolve_groups(pass, problem)) return convolve_groups(pass, problem);
    convolve_by_im2col(pass, problem, int64_t{256} << 20);
  }

  bool can_add(ConvolutionPass pass, const Convolution& problem) const override {
    if (is_depthwise(pass, problem) || is_narrow(pass, problem) || suits_cublas(problem)) return true;
    if (suits_our_groups(pass, problem)) return false;
#ifdef BALLAST_WITH_CUDNN
    return cudnn_supports(pass, with_rows_as_channels(problem));
#else
    return false;
#endif
  }

  bool can_pool(ConvolutionPass pass, const Convolution& problem) const override {
    return pass != ConvolutionPass::InputGradient && is_narrow(pass, problem);
  }

#ifdef BALLAST_WITH_CUDNN
  // Few channels are better off stacked, and grouped volumes with our kernels for images.
  bool convolve_volume(ConvolutionPass pass, const Convolution& problem) const override {
    if (problem.groups > 1 || problem.x.size(1) < 8 || !cudnn_supports(pass, problem)) return false;
    const TracedKernel traced(Device::CUDA, kernel_name(pass));
    return convolve_with_cudnn(pass, problem);
  }

  std::string plans() const override { return cudnn_plans(); }
  void adopt_plans(const std::string& plans) const override { adopt_cudnn_plans(plans); }
#endif
};

}  // namespace

const ConvolutionBackend& ConvolutionBackend::cuda() { return instance<CudaConvolution>(); }

}  // namespace ballast::detail
