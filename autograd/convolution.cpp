#include <ballast/autograd/convolution.h>
#include <ballast/autograd/detail/bias.h>
#include <ballast/autograd/detail/convolution_settings.h>
#include <ballast/autograd/detail/fusion/chain.h>
#include <ballast/autograd/detail/fusion/concatenation.h>
#include <ballast/autograd/detail/fusion/rules.h>
#include <ballast/autograd/detail/resample.h>
#include <ballast/autograd/detail/tape_state.h>
#include <ballast/autograd/detail/weight_copies.h>
#include <ballast/core/backend/spatial_convolution.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/runtime/op_observer.h>
#include <ballast/core/runtime/side_streams.h>
#include <ballast/core/runtime/tensor_impl.h>

#include <algorithm>
#include <utility>

namespace ballast {

using namespace detail;

namespace {

// A transposed convolution is a plain one with the roles of its input and output exchanged.
SpatialConvolution problem_of(const Tensor& in, const Tensor& w, const Tensor& out,
                              const ConvolutionSettings& s) {
  return {s.transposed() ? out : in, w, s.transposed() ? in : out, s.stride, s.before, s.dilation, s.groups};
}

// For an image that is read as the pieces of a concat.
Convolution problem_without_input(const Tensor& w, const Tensor& y, const ConvolutionSettings& s) {
  const auto pair = [](const Shape& sizes) { return Size2(sizes[0], sizes[1]); };
  return {{}, w, y, pair(s.stride), pair(s.before), pair(s.dilation), s.groups};
}

struct ConvolutionNode {
  ConvolutionSettings settings;
  Shape x_shape, w_shape;
  TensorOptions w_options;
  std::vector<int64_t> widths;  // of the pieces, if x was read as a concat of them
  int64_t serial = 0;           // of its Widening, if the result was deferred

  Tensors operator()(const Backward& context) const {
    const Tensor& dy = context.grad();
    if (const std::optional<Tensors> joined = fuse_convolution_backward(context, serial))
      return {joined->at(0), alias(joined->at(1), w_shape, w_options.layout).to(w_options)};
    Tensors gradients(2);
    if (!context.needs(0) && find_weight_gradient_through_pool(gradients[1], context.saved(0), dy))
      return gradients;
    settle(dy);
    if (context.needs(1)) find_weight_gradient(gradients[1], context.saved(0), dy);
    if (!context.needs(0) || add_to_partial(context)) return gradients;
    if (!widths.empty()) {
      gradients[0] =
          gradient_in_pieces(problem_without_input(context.saved(1), dy, settings), x_shape, widths);
    } else {
      gradients[0] = empty(x_shape, dy.options());
      convolve(input_pass(), problem_of(gradients[0], context.saved(1), dy, settings));
    }
    return gradients;
  }

  ConvolutionPass input_pass() const {
    return settings.transposed() ? ConvolutionPass::Output : ConvolutionPass::InputGradient;
  }

  bool find_weight_gradient_through_pool(Tensor& gradient, const Tensor& x, const Tensor& dy) const {
    if (settings.axes() != 2 || settings.transposed() || !widths.empty() || !is_deferred(dy)) return false;
    const Tensor dw = unallocated(w_shape, dy.options());
    std::optional<Convolution> problem = as_planes(problem_of(x, dw, dy, settings));
    if (problem) problem = through_pool(*problem);
    if (!problem) return false;
    backend<ConvolutionBackend>(dy.device()).convolve(ConvolutionPass::WeightGradient, *problem);
    gradient = dw.to(w_options);
    return true;
  }

  void find_weight_gradient(Tensor& gradient, const Tensor& x, const Tensor& dy) const {
    const Tensors pieces = widths.empty() ? Tensors() : pieces_of(x);
    if (pieces.empty()) settle(x);
    const auto job = [&] {
      const Tensor dw = empty(w_shape, dy.options());
      if (pieces.empty()) {
        convolve(ConvolutionPass::WeightGradient, problem_of(x, dw, dy, settings));
      } else {
        convolve_pieces(ConvolutionPass::WeightGradient, problem_without_input(dw, dy, settings), pieces);
      }
      gradient = dw.to(w_options);
    };
    // Nothing in backward waits for a weight's gradient, and small layers leave most of a GPU idle, so
    // several may lag behind. Large ones gain nothing, and each would be a branch of a CUDA graph that takes
    // up a hardware queue. A side stream would hold the scratch memory of all parts of a volume until the
    // end.
    constexpr int64_t kSmallBytes = 4 << 20;
    if (dy.device() == Device::CPU || dy.nbytes() > kSmallBytes || settings.axes() == 3) return job();
    run_beside(dy.device(), next_side_stream(), job);
  }

  // Where a network branches, this saves writing a second gradient and reading it back.
  bool add_to_partial(const Backward& context) const {
    const Tensor& partial = TapeState::partial_gradient(context, 0);
    if (!partial.defined() || !starts_a_pack(partial) || settings.transposed()) return false;
    auto problem = as_planes(problem_of(partial, context.saved(1), context.grad(), settings));
    if (!problem) return false;
    problem->adds = true;
    const auto& kernels = backend<ConvolutionBackend>(partial.device());
    if (!kernels.can_add(ConvolutionPass::InputGradient, *problem)) return false;
    settle(partial);
    kernels.convolve(ConvolutionPass::InputGradient, *problem);
    return true;
  }
};

void check_convolution(const char* op, const Tensor& x, const Tensor& weight, const ConvolutionSettings& s) {
  expect_floating(op, "input", x);
  expect_parameter(op, "the weight", weight, x);
  s.check(op);
  expect(x.rank() == s.axes() + 2 && weight.rank() == x.rank(), op, "expected an input ", maps_text(s.axes()),
         " and a weight of as many axes, got ", x.shape(), " and ", weight.shape());
  const bool agree = s.transposed() ? x.size(1) == weight.size(0) : x.size(1) / s.groups == weight.size(1);
  expect(agree && x.size(1) % s.groups == 0 && weight.size(0) % s.groups == 0, op,
         "expected channels that agree in ", s.groups, " group(s), got an input ", x.shape(),
         " and a weight ", weight.shape(), s.transposed() ? ", which is [in, out / groups, ...]" : "");
  expect_extent(op, "a filter size", spatial_sizes(weight.shape()), 1);
  if (s.transposed()) expect_extent(op, "a map size", spatial_sizes(x.shape()), 1);
}

// How many inputs a dilated filter spans along a spatial axis.
int64_t span_of(const Tensor& weight, const ConvolutionSettings& s, int axis) {
  return s.dilation[axis] * (weight.size(axis + 2) - 1) + 1;
}

void choose_same_padding(const char* op, const Tensor& x, const Tensor& weight, ConvolutionSettings& s) {
  for (int axis = 0; axis < s.axes(); ++axis) {
    const int64_t stride = s.stride[axis];
    // The last window starts this far before the end of the larger side.
    const int64_t rest = s.transposed() ? stride : (x.size(axis + 2) + stride - 1) % stride + 1;
    const int64_t missing = span_of(weight, s, axis) - rest;
    s.before[axis] = std::max<int64_t>(missing, 0) / 2;
    s.after[axis] = std::max<int64_t>(missing, 0) - s.before[axis];
    if (s.transposed()) s.output_padding[axis] = std::max<int64_t>(-missing, 0);
  }
  expect_extent(op, "a padding", s.after, 0);
}

Shape output_shape(const char* op, const Tensor& x, const Tensor& weight, const ConvolutionSettings& s) {
  Shape shape{x.size(0), s.transposed() ? weight.size(1) * s.groups : weight.size(0)};
  for (int axis = 0; axis < s.axes(); ++axis) {
    const int64_t size = x.size(axis + 2);
    const int64_t excess = span_of(weight, s, axis) - s.before[axis] - s.after[axis];
    if (s.transposed()) {
      shape.push_back((size - 1) * s.stride[axis] + excess + s.output_padding[axis]);
      if (shape.back() < 1)
        fail(op, "expected a padding that leaves some output, got ", extent_text(s.before), " and ",
             extent_text(s.after), " for ", x.shape(), " and ", weight.shape());
    } else {
      expect(size >= excess, op, "expected a padded input no smaller than the dilated filter, got ",
             x.shape(), " and ", weight.shape());
      shape.push_back((size - excess) / s.stride[axis] + 1);
    }
  }
  expect_shape(op, shape);
  const int64_t patch = weight.shape().numel(1) * s.groups;
  expect(
      std::max({shape.numel(2), s.transposed() ? x.shape().numel(2) : 0, weight.size(0), patch}) <= INT32_MAX,
      op, "expected fewer than 2^31 pixels per image and values per patch, got ", x.shape(), " and ",
      weight.shape());
  return shape;
}

// Pads x itself, and leaves no padding to the convolution.
Tensor take_padding(const char* op, const Tensor& x, ConvolutionSettings& s) {
  Shape padding;
  for (int axis = s.axes() - 1; axis >= 0; --axis) {
    padding.push_back(std::exchange(s.before[axis], 0));
    padding.push_back(std::exchange(s.after[axis], 0));
  }
  return all_are(padding, 0) ? x : pad_as(op, x, padding, {s.mode});
}

Tensor convolution(const char* op, const Tensor& input, const Tensor& weight, const Tensor& bias,
                   ConvolutionSettings s) {
  if (observed())
    return observe(s.transposed() ? "conv_transpose" : "convolution", {input, weight, bias},
                   {{"stride", s.stride},
                    {"before", s.before},
                    {"after", s.after},
                    {"dilation", s.dilation},
                    {"groups", s.groups},
                    {"same", s.same},
                    {"output_padding", s.output_padding},
                    {"mode", s.mode}},
                   [&] { return convolution(op, input, weight, bias, s); });
  check_convolution(op, input, weight, s);
  if (s.same) choose_same_padding(op, input, weight, s);
  const Shape shape = output_shape(op, input, weight, s);
  check_bias(op, bias, shape[1], input);
  const Tensor x = s.mode == PadMode::Constant ? input : take_padding(op, input, s);
  const Tensor w = weight_as(weight, x.options());
  const bool plain = s.axes() == 2 && !s.transposed() && s.before == s.after;
  const bool widens = plain && s.groups == 1 && all_are(s.before, 0) && suits_joining(x, w, shape);
  const Tensor kept = needs_grad(weight) ? input_to_save(x, widens) : Tensor();
  const Tensors pieces = plain && !widens ? pieces_to_convolve(x, shape, s.groups) : Tensors();
  if (pieces.empty()) settle(x);  // first, since that may give up memory
  Tensor y = unallocated(shape, x.options());
  const int64_t serial = widens ? next_serial() : 0;
  if (widens) {
    Widening widening;
    widening.rows = {x.detach(), {s.stride[0], s.stride[1]}};
    widening.kept = kept.defined() && !kept.is(x) ? kept : Tensor();
    widening.known.w = w;
    widening.serial = serial;
    owe(y = defer_widening(widening, y));
  } else if (pieces.empty()) {
    const SpatialConvolution problem = problem_of(x, w, y, s);
    const std::optional<Convolution> planes = plain && !bias.defined() ? as_planes(problem) : std::nullopt;
    if (!planes || !defer_for_pool(*planes))
      convolve(s.transposed() ? ConvolutionPass::InputGradient : ConvolutionPass::Output, problem);
  } else {
    convolve_pieces(ConvolutionPass::Output, problem_without_input(w, y, s), pieces);
  }
  y = record(
      op, {x, weight}, y, {kept, needs_grad(x) ? w : Tensor()},
      ConvolutionNode{std::move(s), x.shape(), weight.shape(), weight.options(), widths_of(pieces), serial});
  return add_bias(op, y, bias);
}

}  // namespace

void ConvolutionSettings::check(const char* op) const {
  expect_extent(op, "a stride", stride, 1);
  expect_extent(op, "a padding", before, 0);
  expect_extent(op, "a padding_after", after, 0);
  expect_extent(op, "a dilation", dilation, 1);
  expect(groups >= 1, op, "expected 1 or more groups, got ", groups);
  for (int axis = 0; axis < output_padding.rank(); ++axis) {
    if (output_padding[axis] < 0 || output_padding[axis] >= std::max(stride[axis], dilation[axis]))
      fail(op, "expected an output_padding from 0 to below the stride ", extent_text(stride),
           " or the dilation ", extent_text(dilation), ", got ", extent_text(output_padding));
  }
  expect(!same || (all_are(before, 0) && all_are(after, 0) && all_are(output_padding, 0)), op,
         "expected same_padding or numbers for the padding, got both");
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv1dOptions& options) {
  return convolution("conv1d", x, weight, bias, ConvolutionSettings(options));
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  return convolution("conv2d", x, weight, bias, ConvolutionSettings(options));
}

Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv3dOptions& options) {
  return convolution("conv3d", x, weight, bias, ConvolutionSettings(options));
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose1dOptions& options) {
  return convolution("conv_transpose1d", x, weight, bias, ConvolutionSettings(options));
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  return convolution("conv_transpose2d", x, weight, bias, ConvolutionSettings(options));
}

Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose3dOptions& options) {
  return convolution("conv_transpose3d", x, weight, bias, ConvolutionSettings(options));
}

}  // namespace ballast
