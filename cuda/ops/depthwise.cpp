#include <ballast/core/runtime/launch_count.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/cuda/executor/grid.h>
#include <ballast/cuda/ops/channel_copies.h>
#include <ballast/cuda/ops/depthwise.h>
#include <ballast/cuda/ops/depthwise_plan.h>
#include <ballast/cuda/ops/parts.h>

namespace ballast::detail {
namespace {

// As if each filter had an input channel of its own.
std::optional<DepthwisePlan> depthwise_plan_for(ConvolutionPass pass, const Convolution& p) {
  return plan_depthwise(
      {p.x.dtype(),
       p.x.layout() == Layout::ChannelsLast,
       impl(p.x).offset % 4 == 0 && impl(p.y).offset % 4 == 0,
       pass == ConvolutionPass::InputGradient,
       pass == ConvolutionPass::WeightGradient,
       p.x.size(0),
       p.y.size(1),
       {p.x.size(2), p.y.size(2), p.w.size(2), p.stride.height, p.padding.height, p.dilation.height},
       {p.x.size(3), p.y.size(3), p.w.size(3), p.stride.width, p.padding.width, p.dilation.width}});
}

const void* kernel_for(const DepthwiseVariant& variant) {
  if (variant.width == 1) return depthwise_kernel<1>(variant);
  if (variant.width == 3) return depthwise_kernel<3>(variant);
  return variant.width == 5 ? depthwise_kernel<5>(variant) : depthwise_kernel<7>(variant);
}

char* bytes_to_read(const Tensor& x) { return static_cast<char*>(const_cast<void*>(read_bytes(x))); }

void run_depthwise(ConvolutionPass pass, const Convolution& p, DepthwisePlan plan) {
  const void* kernel = kernel_for(plan.variant);
  Grid grid(0, plan.shared_bytes, kDepthwiseBlock);
  fill_card(plan, resident_blocks(kernel, grid));
  grid.blocks = plan.blocks;
  const void* argument = &plan;
  if (pass == ConvolutionPass::WeightGradient) {
    const Tensor sums =
        empty({plan.blocks / plan.groups.value(), plan.taps, p.y.size(1)}, {DType::Float32, Device::CUDA});
    plan.in.data = bytes_to_read(p.x);
    plan.out.data = bytes_to_read(p.y);
    plan.partial_sums = write<float>(sums);
    launch_grid(kernel, grid, &argument);
    add_filter_sums(p.w, sums, p.adds);
    return;
  }
  const bool forward = pass == ConvolutionPass::Output;
  if (plan.has_holes && !p.adds) p.x.fill_(0);
  plan.adds = p.adds || plan.has_holes;
  plan.filters = bytes_to_read(p.w);
  plan.in.data = bytes_to_read(forward ? p.x : p.y);
  plan.out.data = static_cast<char*>(write_bytes(forward ? p.y : p.x));
  launch_grid(kernel, grid, &argument);
}

}  // namespace

bool is_depthwise(ConvolutionPass pass, const Convolution& problem) {
  return problem.groups > 1 && problem.w.size(1) == 1 && depthwise_plan_for(pass, problem).has_value();
}

void convolve_depthwise(ConvolutionPass pass, const Convolution& problem) {
  static LaunchCounter launches("GPU depthwise");
  launches.add();
  // With several filters to a channel, the kernels work on an input that has each channel as many times.
  Convolution single = problem;
  const bool repeats = problem.y.size(1) != problem.groups;
  const bool folds = repeats && pass == ConvolutionPass::InputGradient;
  if (repeats) {
    Shape shape = problem.x.shape();
    shape[1] = problem.y.size(1);
    single.x = empty(shape, problem.x.options());
    single.adds = problem.adds && !folds;
    if (!folds) repeat_channels(single.x, problem.x);
  }
  if (const auto plan = depthwise_plan_for(pass, single)) run_depthwise(pass, single, *plan);
  if (folds) fold_channels(problem.x, single.x, problem.adds);
}

}  // namespace ballast::detail
