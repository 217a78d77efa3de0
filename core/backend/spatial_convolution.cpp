#include <ballast/core/backend/shifted_copy.h>
#include <ballast/core/backend/spatial_convolution.h>
#include <ballast/core/kernels/number.h>
#include <ballast/core/ops/copy.h>
#include <ballast/core/ops/patches.h>
#include <ballast/core/runtime/tensor_impl.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace ballast::detail {
namespace {

Size2 plane(const Shape& sizes) { return {sizes[1], sizes[2]}; }

// Whether each filter reads one pixel of several slices, so that a volume is an image [D, H * W].
bool is_along_depth(const SpatialConvolution& p) {
  const auto plain = [&](int axis) {
    return p.w.size(axis + 2) == 1 && p.stride[axis] == 1 && p.padding[axis] == 0 &&
           p.x.size(axis + 2) == p.y.size(axis + 2);
  };
  return plain(1) && plain(2) && p.x.shape().numel(3) <= 1 << 28;
}

// The problem with two axes, on the same memory. Its padding may still be uneven.
std::optional<Convolution> with_two_axes(const SpatialConvolution& p) {
  const int axes = p.stride.rank();
  if (axes == 3 && !is_along_depth(p)) return {};
  const auto view = [&](const Tensor& t) {
    if (axes == 2) return t;
    const Size2 size = axes == 1 ? Size2(1, t.size(2)) : Size2(t.size(2), t.shape().numel(3));
    return alias(t, {t.size(0), t.size(1), size.height, size.width}, t.layout());
  };
  const auto pair = [&](const Shape& sizes, int64_t neutral) {
    return axes == 1 ? Size2(neutral, sizes[0]) : Size2(sizes[0], axes == 2 ? sizes[1] : neutral);
  };
  return Convolution{view(p.x),          view(p.w),           view(p.y), pair(p.stride, 1),
                     pair(p.padding, 0), pair(p.dilation, 1), p.groups};
}

// The backend pads both ends alike. This is x with the zeros that it would miss, and without what it must not
// see: its shape, where x lies in it, and the padding that is left.
struct EvenFrame {
  Shape shape, shift{0, 0, 0, 0};
  Size2 padding;

  explicit EvenFrame(const Convolution& p) : shape(p.x.shape()) {
    const auto even = [&](int axis, int64_t stride, int64_t before, int64_t dilation) {
      const int64_t reach = (p.y.size(axis) - 1) * stride + (p.w.size(axis) - 1) * dilation + 1;
      const int64_t after = reach - shape[axis] - before;
      if (after <= before && before - after < stride) return before;  // the rest makes no whole step
      const int64_t both = std::clamp<int64_t>(after, 0, before);
      shape[axis] = reach - 2 * both;
      shift[axis] = before - both;
      return both;
    };
    padding.height = even(2, p.stride.height, p.padding.height, p.dilation.height);
    padding.width = even(3, p.stride.width, p.padding.width, p.dilation.width);
  }

  bool changes(const Convolution& p) const { return shape != p.x.shape() || padding != p.padding; }
};

void convolve_planes(ConvolutionPass pass, const Convolution& problem) {
  const auto& kernels = backend<ConvolutionBackend>(problem.x.device());
  const EvenFrame frame(problem);
  if (!frame.changes(problem)) return kernels.convolve(pass, problem);
  Convolution framed = problem;
  framed.x = empty(frame.shape, problem.x.options());
  framed.padding = frame.padding;
  if (pass != ConvolutionPass::InputGradient) copy_shifted(framed.x, problem.x, frame.shift);
  kernels.convolve(pass, framed);
  if (pass == ConvolutionPass::InputGradient) copy_shifted(problem.x, framed.x, negated(frame.shift));
}

// first, first + step, ...
struct Progression {
  int64_t first, step, count;
};

// A volume's slices are a batch of images. For each slice of `flat`, the slices of `deep` that its taps read
// are stacked as the channels of one image, in the order [group, tap, channel]. The backend then sums over
// the depth as it sums over channels. `deep` is y for the input's gradient, and otherwise x.
class DepthSweep {
 public:
  // Tap j of the i-th of `slices` reads the slice origin + i * stride + j * hop of `deep`.
  struct Plan {
    Progression slices, taps;
    int64_t origin, stride, hop;
  };

  // What the pass reads of x and y is channels-last.
  DepthSweep(ConvolutionPass pass, const SpatialConvolution& problem, const Plan& plan)
      : pass_(pass),
        p_(problem),
        plan_(plan),
        backward_(pass == ConvolutionPass::InputGradient),
        deep_(backward_ ? p_.y : p_.x),
        flat_(backward_ ? p_.x : p_.y),
        options_{p_.x.dtype(), p_.x.device(), Layout::ChannelsLast} {}

  void run(int64_t scratch_bytes) {
    const int64_t batch = flat_.size(0);
    const int64_t slices = plan_.slices.count;
    if (plan_.taps.count == 0) {
      const Part all{0, batch, 0, slices};
      return launch(options_.device,
                    Copy{shape_of(all), flat_view(all), broadcast(zeros({}, options_), shape_of(all))});
    }
    Shape filters{p_.w.size(0), p_.w.size(1), p_.w.size(3), p_.w.size(4)};
    filters[backward_ ? 0 : 1] *= plan_.taps.count;
    filters_ = empty(filters, options_);
    if (pass_ != ConvolutionPass::WeightGradient) launch(options_.device, stacking_of(filters_));

    // Parts are of nearly one size, since a backend may tune itself for each shape.
    const int64_t largest = std::max(slice_size(deep_) * plan_.taps.count, slice_size(flat_));
    const int64_t room = std::max<int64_t>(scratch_bytes / (largest * size_of(options_.dtype)), 1);
    const int64_t depth = even_part(slices, room);
    const int64_t samples = even_part(batch, std::max<int64_t>(room / slices, 1));
    most_images_ = samples * depth;
    for (int64_t n = 0; n < batch; n += samples) {
      for (int64_t i = 0; i < slices; i += depth)
        convolve_part({n, std::min(samples, batch - n), i, std::min(depth, slices - i)});
    }
    if (pass_ != ConvolutionPass::WeightGradient) return;
    Copy back = stacking_of(total_);
    std::swap(back.target, back.source);
    launch(options_.device, back);
  }

 private:
  // Some of the plan's slices: all of several samples, or a run of them in one.
  struct Part {
    int64_t sample, samples, slice, slices;
  };

  static int64_t slice_size(const Tensor& volume) { return volume.size(1) * volume.shape().numel(3); }

  // `count` images with the slices' size, from slice `first` of `memory` on.
  static Tensor images(const Tensor& memory, const Tensor& volume, int64_t first, int64_t count,
                       int64_t taps = 1) {
    return alias(memory, {count, volume.size(1) * taps, volume.size(3), volume.size(4)}, Layout::ChannelsLast,
                 first * slice_size(volume));
  }

  // From w to the filters of the stack, both seen as [group, filter, channel, tap, row, column].
  Copy stacking_of(const Tensor& stacked) const {
    const int64_t filters = p_.w.size(0) / p_.groups;
    const int64_t taps = plan_.taps.count;
    const Shape from = p_.w.strides();
    const Shape to = stacked.strides();
    const int64_t tap = backward_ ? filters * to[0] : p_.w.size(1) * to[1];
    return {{p_.groups, filters, p_.w.size(1), taps, p_.w.size(3), p_.w.size(4)},
            {stacked, {stacked.numel() / p_.groups, to[0], to[1], tap, to[2], to[3]}},
            {p_.w,
             {filters * from[0], from[0], from[1], plan_.taps.step * from[2], from[3], from[4]},
             plan_.taps.first * from[2]}};
  }

  // A part of `flat`, as [sample, slice, channel, pixel].
  Shape shape_of(const Part& part) const {
    return {part.samples, part.slices, flat_.size(1), flat_.shape().numel(3)};
  }
  Strided flat_view(const Part& part) const {
    const Shape steps = flat_.strides();
    return {flat_,
            {steps[0], plan_.slices.step * steps[2], steps[1], steps[4]},
            part.sample * steps[0] + (plan_.slices.first + part.slice * plan_.slices.step) * steps[2]};
  }

  Tensor stack(const Part& part) {
    const int64_t taps = plan_.taps.count;
    const int64_t depth = deep_.size(2);
    const int64_t origin = plan_.origin + part.slice * plan_.stride;
    const int64_t count = part.samples * part.slices;
    if (taps == 1 && plan_.stride == 1 && origin >= 0 && origin + part.slices <= depth &&
        (part.samples == 1 || part.slices == depth))
      return images(deep_, deep_, part.sample * depth + origin, count);

    // These are the patches of a filter [taps, 1] over images [D, H * W].
    const int64_t channels = deep_.size(1);
    const int64_t pixels = deep_.shape().numel(3);
    if (!stack_.defined()) stack_ = empty({most_images_ * taps * slice_size(deep_)}, options_);
    const Tensor samples = alias(deep_, {part.samples, channels, depth, pixels}, Layout::ChannelsLast,
                                 part.sample * depth * slice_size(deep_));
    launch(options_.device, Unfold{stack_,
                                   samples,
                                   {{depth, part.slices, taps, plan_.stride, -origin, plan_.hop},
                                    {pixels, pixels, 1, 1, 0, 1},
                                    p_.groups,
                                    channels / p_.groups}});
    return images(stack_, deep_, 0, count, taps);
  }

  void convolve_part(const Part& part) {
    const int64_t count = part.samples * part.slices;
    const bool adjacent =
        plan_.slices.step == 1 && (flat_.layout() == Layout::ChannelsLast || flat_.size(1) == 1);
    Tensor flat = adjacent ? images(flat_, flat_, part.sample * flat_.size(2) + part.slice, count) : Tensor();
    // A backend's result starts at a whole pack.
    const bool in_place = pass_ == ConvolutionPass::WeightGradient || (adjacent && starts_a_pack(flat));
    if (!in_place) {
      if (!landing_.defined()) landing_ = empty({most_images_ * slice_size(flat_)}, options_);
      flat = images(landing_, flat_, 0, count);
    }
    const Tensor stacked = stack(part);
    convolve_planes(pass_, {backward_ ? flat : stacked, filters_, backward_ ? stacked : flat,
                            plane(p_.stride), plane(p_.padding), plane(p_.dilation), p_.groups});
    if (!in_place) {
      const int64_t size = slice_size(flat_);
      launch(options_.device,
             Copy{shape_of(part), flat_view(part), {landing_, {part.slices * size, size, 1, flat_.size(1)}}});
    }
    if (pass_ == ConvolutionPass::WeightGradient) add_to_total();
  }

  void add_to_total() {
    const Tensor wide = filters_.to(wide_type(options_.dtype));
    if (total_.defined()) {
      total_.add_(wide);
    } else {
      total_ = wide;
      filters_ = empty_like(filters_);
    }
  }

  ConvolutionPass pass_;
  const SpatialConvolution& p_;
  Plan plan_;
  bool backward_;
  const Tensor& deep_;
  const Tensor& flat_;
  TensorOptions options_;
  int64_t most_images_ = 0;  // of a part
  Tensor filters_, total_;   // the second sums the parts' gradients of the first
  Tensor stack_, landing_;
};

void convolve_volumes(ConvolutionPass pass, SpatialConvolution p, int64_t scratch_bytes) {
  if (pass != ConvolutionPass::InputGradient) p.x = p.x.detach().to(Layout::ChannelsLast);
  if (pass != ConvolutionPass::Output) p.y = p.y.detach().to(Layout::ChannelsLast);
  const int64_t taps = p.w.size(2);
  const int64_t stride = p.stride[0];
  const int64_t padding = p.padding[0];
  const int64_t dilation = p.dilation[0];
  if (pass != ConvolutionPass::InputGradient)
    return DepthSweep(pass, p, {{0, 1, p.y.size(2)}, {0, 1, taps}, -padding, stride, dilation})
        .run(scratch_bytes);

  // Slice d of x was read by the taps t for which d + padding - t * dilation is a multiple of the stride.
  // Those are the same for all slices that lie a stride apart.
  const int64_t period = stride / std::gcd(stride, dilation);
  for (int64_t phase = 0; phase < std::min(stride, p.x.size(2)); ++phase) {
    int64_t tap = 0;
    while (tap < taps && (phase + padding - tap * dilation) % stride != 0) ++tap;
    const DepthSweep::Plan plan{{phase, stride, ceil_div(p.x.size(2) - phase, stride)},
                                {tap, period, ceil_div(taps - tap, period)},
                                (phase + padding - tap * dilation) / stride,
                                1,
                                -period * dilation / stride};
    DepthSweep(pass, p, plan).run(scratch_bytes);
  }
}

bool convolve_as_volume(ConvolutionPass pass, const SpatialConvolution& p) {
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t room =
        p.x.size(axis + 2) + 2 * p.padding[axis] - (p.w.size(axis + 2) - 1) * p.dilation[axis];
    if (room < 1 || (room - 1) / p.stride[axis] + 1 != p.y.size(axis + 2))
      return false;  // it is padded unevenly
  }
  return backend<ConvolutionBackend>(p.x.device())
      .convolve_volume(pass, {p.x,
                              p.w,
                              p.y,
                              plane(p.stride),
                              plane(p.padding),
                              plane(p.dilation),
                              p.groups,
                              false,
                              false,
                              {},
                              p.stride[0],
                              p.padding[0],
                              p.dilation[0]});
}

bool has_empty_tensor(const SpatialConvolution& p) {
  return p.x.numel() == 0 || p.w.numel() == 0 || p.y.numel() == 0;
}

}  // namespace

std::optional<Convolution> as_planes(const SpatialConvolution& problem) {
  if (has_empty_tensor(problem)) return {};
  std::optional<Convolution> planes = with_two_axes(problem);
  if (planes && EvenFrame(*planes).changes(*planes)) planes.reset();
  return planes;
}

void convolve(ConvolutionPass pass, const SpatialConvolution& problem, int64_t scratch_bytes) {
  if (has_empty_tensor(problem)) {
    std::array{problem.x, problem.w, problem.y}.at(result_of(pass)).fill_(0);
  } else if (const auto planes = with_two_axes(problem)) {
    convolve_planes(pass, *planes);
  } else if (scratch_bytes > 0 || !convolve_as_volume(pass, problem)) {
    const int64_t usual = problem.x.device() == Device::CUDA ? 256 << 20 : 16 << 20;
    convolve_volumes(pass, problem, scratch_bytes > 0 ? scratch_bytes : usual);
  }
}

}  // namespace ballast::detail
