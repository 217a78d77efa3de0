// The GPU's own convolution kernels, against im2col in float64.
#include <ballast/core/backend/convolution.h>
#include <ballast/core/runtime/tensor_impl.h>

#include "support.h"

namespace {

using detail::ConvolutionPass;

constexpr std::array kAllPasses{ConvolutionPass::Output, ConvolutionPass::InputGradient,
                                ConvolutionPass::WeightGradient};

struct DirectCase {
  TensorOptions options;
  Shape x, w;
  Conv2dOptions window;
  int64_t offset = 0;  // of the tensors in their memory, in elements
  bool adds = false;

  Shape y() const {
    const auto size = [&](int axis, int64_t stride, int64_t padding, int64_t dilation) {
      return (x[axis] + 2 * padding - dilation * (w[axis] - 1) + stride - 1) / stride;
    };
    return {x[0], w[0], size(2, window.stride.height, window.padding.height, window.dilation.height),
            size(3, window.stride.width, window.padding.width, window.dilation.width)};
  }
  bool has_output() const { return y()[2] > 0 && y()[3] > 0; }
};

struct DirectDice {
  int operator()(int least, int most) { return least + static_cast<int>(random() % (most - least + 1)); }
  bool one_in(int count) { return (*this)(1, count) == 1; }

  std::mt19937 random{1};
};

// With small whole numbers every sum is exact, so the result is that of float64, rounded once. Each tensor
// lies between margins of NaN, which a kernel may neither use nor change.
void check_exactly(const DirectCase& c, ConvolutionPass pass, const std::string& kernel) {
  INFO("pass ", static_cast<int>(pass), " ", c.options.dtype, " ", c.options.layout, " ", c.x, " ", c.w,
       " stride ", c.window.stride, " padding ", c.window.padding, " dilation ", c.window.dilation,
       " offset ", c.offset, " adds ", c.adds);
  constexpr int64_t kMargin = 64;
  const size_t result = detail::result_of(pass);
  const std::array shapes{c.x, c.w, c.y()};
  std::array<Tensor, 3> memory, fast, plain;
  for (size_t i = 0; i < shapes.size(); ++i) {
    memory[i] = full({shapes[i].numel() + c.offset + 2 * kMargin}, NAN, {c.options.dtype, c.options.device});
    fast[i] = detail::alias(memory[i], shapes[i], c.options.layout, kMargin + c.offset);
    plain[i] = randint(-2, 3, shapes[i], {DType::Float64, c.options.device, c.options.layout});
    if (i != result || c.adds) fast[i].copy_(plain[i].to(c.options.dtype));
  }
  const Tensor before = plain[result].clone();
  const auto run = [&](const std::array<Tensor, 3>& t, bool adds) {
    detail::ConvolutionBackend::cuda().convolve(pass, {t[0], t[1], t[2], c.window.stride, c.window.padding,
                                                       c.window.dilation, c.window.groups, adds});
  };
  const Launches launches(kernel);
  run(plain, false);
  CHECK(launches() == 0);
  run(fast, c.adds);
  CHECK(launches() == 1);
  const Tensor expected = full(memory[result].shape(), NAN, memory[result].options());
  detail::alias(expected, shapes[result], c.options.layout, kMargin + c.offset)
      .copy_((c.adds ? plain[result] + before : plain[result]).to(c.options.dtype));
  CHECK(same(memory[result], expected));
}

}  // namespace

GPU_TEST("depthwise kernels are exact on random shapes") {
  DirectDice dice;
  for (int trial = 0; trial < 400; ++trial) {
    const bool deep = dice.one_in(3);
    const int channels = deep ? dice(2, 300) : dice(2, 9);
    const int side = deep ? 15 : dice.one_in(6) ? 190 : 40;
    const int longer = 2 * dice(0, 3) + 1;
    Size2 filter(longer, longer);
    if (dice.one_in(4)) (dice.one_in(2) ? filter.height : filter.width) = dice(1, longer);
    const int dilation = dice.one_in(3) ? dice(2, 5) : 1;
    DirectCase c{
        {kFloatTypes.at(dice(1, 3)), device, kLayouts.at(dice(0, 1))},
        {dice(1, 3), channels, dice(1, side), dice(1, side)},
        {channels * (dice.one_in(6) ? dice(2, 3) : 1), 1, filter.height, filter.width},
        {dice(1, 2), {filter.height / 2 * dilation, filter.width / 2 * dilation}, dilation, channels},
        dice.one_in(4) ? dice(1, 7) : 0,
        dice.one_in(4)};
    if (dice.one_in(3)) c.window.padding = {dice(0, 8), dice(0, 8)};
    if (!c.has_output()) continue;
    for (const ConvolutionPass pass : kAllPasses) check_exactly(c, pass, "GPU depthwise");
  }
}

GPU_TEST("depthwise kernels are exact where threads take several images, and on very wide maps") {
  for (const Layout layout : kLayouts) {
    for (const Shape& x : {Shape{301, 520, 4, 4}, Shape{2, 2, 5, 2000}}) {
      const DirectCase c{{DType::BFloat16, device, layout}, x, {x[1], 1, 5, 5}, {1, 2, 1, x[1]}};
      for (const ConvolutionPass pass : kAllPasses) check_exactly(c, pass, "GPU depthwise");
    }
  }
}

GPU_TEST("depthwise kernels are exact where the padding is wider than the filter") {
  const auto check = [&](DType dtype, Size2 map, int filter, int stride, Size2 padding) {
    const DirectCase c{
        {dtype, device}, {2, 2, map.height, map.width}, {2, 1, filter, filter}, {stride, padding, 1, 2}};
    for (const ConvolutionPass pass : kAllPasses) check_exactly(c, pass, "GPU depthwise");
  };
  check(DType::Float32, 70, 3, 1, 8);
  check(DType::Float32, 8, 3, 1, 64);
  DirectDice dice;
  for (int trial = 0; trial < 60; ++trial) {
    check(kFloatTypes.at(dice(1, 3)), {dice(1, 120), dice(1, 120)}, 2 * dice(0, 3) + 1, dice(1, 2),
          {dice(7, 90), dice(3, 90)});
  }
}

GPU_TEST("the kernels for groups are exact on random shapes") {
  const Variable choice("BALLAST_NO_CUDNN", "1");
  DirectDice dice;
  for (int trial = 0; trial < 400; ++trial) {
    const bool wide = dice.one_in(6);
    const int groups = wide ? dice(2, 3) : dice(2, 20);
    const int channels = wide ? dice(21, 50) : dice.one_in(2) ? 2 * dice(1, 2) : dice(2, 20);
    const int filters = dice.one_in(2) ? channels : dice(1, wide ? 50 : 20);
    const int width = std::max(channels, filters);
    const Size2 filter = dice.one_in(2) ? Size2(3) : Size2(dice(1, 7), dice(1, 7));
    const int side = dice.one_in(8) ? 150 : 24;
    const DirectCase c{
        {kFloatTypes.at(dice(1, 3)), device, kLayouts.at(dice(0, 1))},
        {side < 100 && trial % 20 == 0 ? 100 : dice(1, 4), groups * channels, dice(1, side), dice(1, side)},
        {groups * filters, channels, filter.height, filter.width},
        {{dice(1, 2), dice(1, 2)},
         {dice(0, 5), dice(0, 5)},
         dice.one_in(3) ? Size2(dice(1, 4), dice(1, 4)) : Size2(1),
         groups},
        dice.one_in(4) ? dice(1, 7) : 0};
    if (!c.has_output() || width * filter.height * filter.width > 450) continue;
    for (const ConvolutionPass pass : kAllPasses) check_exactly(c, pass, "GPU groups");
  }
}

GPU_TEST("the kernels for groups are exact on whole packs, and where a group takes several blocks") {
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    for (const Layout layout : kLayouts) {
      for (const Shape& w : {Shape{120, 24, 3, 3}, {240, 48, 3, 3}, {80, 8, 5, 5}, {600, 104, 1, 1}}) {
        const DirectCase c{{dtype, device, layout}, {9, 5 * w[1], 14, 14}, w, {1, w[2] / 2, 1, 5}};
        for (const ConvolutionPass pass : kAllPasses) check_exactly(c, pass, "GPU groups");
      }
    }
  }
}

GPU_TEST("the first layer's kernels are exact on random shapes") {
  DirectDice dice;
  for (int trial = 0; trial < 80; ++trial) {
    const int channels = dice.one_in(2) ? 3 : dice(1, 5);
    const Size2 stride(dice(1, 2), dice(1, 3));
    const int dilation = dice.one_in(5) ? 2 : 1;
    const DirectCase c{
        {dice.one_in(2) ? DType::Float16 : DType::BFloat16, device, Layout::ChannelsLast},
        {trial < 2 ? 150 : dice(1, 3), channels, stride.height * dice(24, 40), stride.width * dice(24, 40)},
        {8 * dice(1, 13), channels, dice(1, 7), dice(1, 7)},
        {stride, {dice(0, 3), dice(0, 3)}, dilation}};
    check_exactly(c, ConvolutionPass::Output, "GPU stem");
    check_exactly(c, ConvolutionPass::WeightGradient, "GPU stem");
  }
}

GPU_TEST("the kernels for few channels are exact on random shapes") {
  DirectDice dice;
  for (int trial = 0; trial < 60; ++trial) {
    const int channels = 8 * dice(1, 4);
    const int filters = 8 * dice(1, trial % 2 == 0 ? 4 : 8);
    const bool large = channels == 8 && filters == 8;
    const DirectCase c{{dice.one_in(2) ? DType::Float16 : DType::BFloat16, device, Layout::ChannelsLast},
                       {trial < 2 ? 150 : dice(1, 3), channels, dice(20, 40), dice(20, 70)},
                       {filters, channels, large ? 5 : dice(2, 3), large ? 5 : dice(1, 3)},
                       {1, {dice(0, 3), dice(0, 3)}, dice.one_in(5) ? Size2(2, 3) : Size2(1)},
                       0,
                       dice.one_in(4)};
    for (const ConvolutionPass pass : kAllPasses) {
      if (pass != ConvolutionPass::InputGradient || filters <= 32) check_exactly(c, pass, "GPU narrow");
    }
  }
}

GPU_TEST(
    "a convolution of few channels pools as it writes, and finds its weight's gradient from the pool's") {
  DirectDice dice;
  for (int trial = 0; trial < 12; ++trial) {
    const TensorOptions options{trial % 2 == 0 ? DType::Float16 : DType::BFloat16, device,
                                Layout::ChannelsLast};
    const Tensor x =
        randint(-1, 2, {dice(1, 5), int64_t{8} * dice(1, 4), dice(14, 40), dice(14, 70)}, options);
    const Tensor w = randint(-1, 2, {int64_t{8} * dice(1, 8), x.size(1), 3, 3}, options);
    const Tensor dy = randint(-2, 3, {x.size(0), w.size(0), x.size(2) / 2, x.size(3) / 2}, options);
    const bool first_layer = trial % 3 != 0;
    const auto results = [&] {
      const Tensors leaves{w.clone().requires_grad_(), x.clone().requires_grad_(!first_layer)};
      Tape tape;
      const Tensor y = max_pool2d(conv2d(leaves[1], leaves[0], {}, {.padding = 1}), 2);
      tape.backward(y, dy);
      return Tensors{y, leaves[0].grad(), first_layer ? x : leaves[1].grad()};
    };
    INFO(x.shape(), " ", w.shape());
    const Launches pools("MaxPool");
    const Launches unpools("PoolBackward");
    const Tensors fused = results();
    CHECK(pools() == 0);
    CHECK(unpools() == (first_layer ? 0 : 1));
    const FusionSwitch off(false);
    const Tensors separate = results();
    for (size_t i = 0; i < fused.size(); ++i) CHECK(same(fused[i], separate[i]));
  }
}

GPU_TEST("a last 1x1 layer has exact gradients, as a first layer in reverse") {
  DirectDice dice;
  for (int trial = 0; trial < 16; ++trial) {
    const int channels = 8 * dice(1, 20);
    const DirectCase c{{dice.one_in(2) ? DType::Float16 : DType::BFloat16, device, Layout::ChannelsLast},
                       {dice(1, 3), channels, dice(12, 50), dice(12, 50)},
                       {8 * dice(0, 6) + dice(1, 7), channels, 1, 1},
                       {}};
    check_exactly(c, ConvolutionPass::InputGradient, "GPU stem");
    check_exactly(c, ConvolutionPass::WeightGradient, "GPU stem");
  }
}

GPU_TEST("our own convolution kernels keep their digits, and give the same bits again in a captured step") {
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32}) {
    for (const int64_t groups : {1, 6, 24}) {
      const Maker make{device, dtype};
      const Tensor x = make.normal({8, groups == 1 ? 3 : 24, 30, 30}, Layout::ChannelsLast);
      const Tensor dy = make.normal({8, 24, 30, 30}, Layout::ChannelsLast);
      const Tensor filters = make.normal({24, x.size(1) / groups, 5, 5});
      Tensors results;
      const auto run = [&](DType type) {
        const Tensor w = filters.to(type).clone().requires_grad_();
        // The branch makes the input's gradient add to another.
        const auto f = [&](const Tensor& t) {
          const Tensor y = conv2d(t, w, {}, {.padding = 2, .groups = groups});
          return groups == 1 ? y : y + t * 2.0;
        };
        const Pass pass = forward_backward(f, x.to(type), dy.to(type));
        results = {pass.y, pass.dx, w.grad()};
      };
      run(DType::Float64);
      const Tensors expected = results;
      run(dtype);
      const Tensors first = results;
      const Graph graph(device, [&] { run(dtype); });
      graph.replay();
      INFO(dtype, " in ", groups, " group(s)");
      for (size_t i = 0; i < results.size(); ++i) {
        CHECK(close(first[i], expected[i], rounding_of(dtype)));
        CHECK(same(results[i], first[i]));
      }
    }
  }
}

GPU_TEST("1x1 convolutions in float32 are exact as plain products") {
  DirectDice dice;
  for (int trial = 0; trial < 24; ++trial) {
    const int channels = dice(1, 70);
    const Size2 map = dice.one_in(6) ? Size2(1, 1) : Size2(dice(12, 20), dice(12, 20));
    const DirectCase c{{DType::Float32, device, kLayouts.at(dice(0, 1))},
                       {dice(1, 5), channels, map.height, map.width},
                       {dice(1, 70), channels, 1, 1},
                       {},
                       dice.one_in(4) ? dice(1, 3) : 0,
                       dice.one_in(3)};
    for (const ConvolutionPass pass : kAllPasses) check_exactly(c, pass, "cuBLAS convolution");
  }
  // So many weights that the images take two turns.
  check_exactly({{DType::Float32, device}, {35, 512, 12, 12}, {1024, 512, 1, 1}, {}},
                ConvolutionPass::WeightGradient, "cuBLAS convolution");
}
