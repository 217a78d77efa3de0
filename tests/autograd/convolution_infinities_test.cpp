// In every method of convolution, an infinity in x or dy reaches only the results that depend on it.
#include "autograd/op_cases.h"

namespace {

struct InfiniteCase {
  TensorOptions options;
  Shape x, w;
  int64_t stride = 1, dilation = 1;
};

// All other values are positive, so no result is rightly NaN.
void check_infinity(const InfiniteCase& c, Draw& draw) {
  INFO(c.options.dtype, " ", c.options.layout, " ", c.x, " by ", c.w, ", stride ", c.stride, ", dilation ",
       c.dilation);
  const int64_t reach = c.w[2] / 2 * c.dilation;
  const Conv2dOptions window{c.stride, reach, c.dilation, c.x[1] / c.w[1]};
  const TensorOptions exact{DType::Float64, c.options.device};
  const auto plant = [&](const Tensor& t, int64_t row, int64_t column) {
    const int64_t plane = draw.between(0, t.size(0) * t.size(1) - 1);
    t.reshape({-1}).rows((plane * t.size(2) + row) * t.size(3) + column, 1).fill_(-INFINITY);
  };
  const Tensor w = randint(1, 3, c.w, exact);
  for (const bool in_input : {true, false}) {
    INFO(std::string(in_input ? "in x" : "in dy"));
    const Tensor x = randint(1, 3, c.x, exact);
    const Tensor dy = randint(1, 3, conv2d(x, w, {}, window).shape(), exact) / 256;
    if (in_input) {
      // Tiles overhang the last rows and columns.
      plant(x, c.x[2] - 1, draw.between(0, c.x[3] - 1));
      plant(x, draw.between(0, c.x[2] - 1), c.x[3] - 1);
    } else {
      // Away from the padding, whose zeros a method may multiply or skip.
      plant(dy, draw.between(reach, dy.size(2) - 1 - reach), draw.between(reach, dy.size(3) - 1 - reach));
    }
    const auto results = [&](const TensorOptions& options) {
      const Tensor filters = w.to(options).clone().requires_grad_();
      const Pass pass = forward_backward([&](const Tensor& t) { return conv2d(t, filters, {}, window); },
                                         x.to(options), dy.to(options));
      return Tensors{pass.y, pass.dx, filters.grad()};
    };
    const Tensors expected = results(exact);
    const Tensors actual = results(c.options);
    for (size_t i = 0; i < actual.size(); ++i)
      CHECK_MESSAGE(near(actual[i], expected[i].to_vector(), rounding_of(c.options.dtype)), "result ", i);
  }
}

}  // namespace

DEVICE_TEST("an infinity in a convolution reaches only what depends on it") {
  const Variable in_float32("BALLAST_NO_ONEDNN_BF16", "1");
  const Launches depthwise("GPU depthwise"), stem("GPU stem"), narrow("GPU narrow"), groups("GPU groups");
  // Channels, the channels of a filter, and filters.
  const std::vector<std::array<int64_t, 3>> kinds{{6, 1, 6},    {16, 1, 16}, {3, 3, 16},
                                                  {16, 16, 24}, {32, 4, 32}, {40, 40, 48}};
  for (int seed = 0; seed < trials(72); ++seed) {
    Draw draw(seed, true);
    const auto [channels, depth, filters] = kinds.at(seed % 6);
    const int64_t size = depth > 8 ? 3 : 2 * draw.between(1, 3) + 1;
    check_infinity({{kFloatTypes.at(1 + seed / 6 % 3), device, kLayouts.at(seed / 18 % 2)},
                    {2, channels, draw.between(17, 28), draw.between(17, 28)},
                    {filters, depth, size, size},
                    1 + seed / 36},
                   draw);
  }
  if (device == Device::CUDA) CHECK((depthwise() > 0 && stem() > 0 && narrow() > 0 && groups() > 0));
}

GPU_TEST("an infinity in one narrow group of a large convolution leaves the other groups as they are") {
  for (int seed = 0; seed < 54; ++seed) {
    Draw draw(seed, true);
    const DType dtype = kFloatTypes.at(1 + seed % 3);
    const int64_t size = seed % 5 == 4 ? 1 + 4 * draw.between(0, 1) : 3;
    const int64_t width = int64_t{2} << (seed / 6 % 3);
    const int64_t stride = 1 + seed / 18;  // at 3, cuDNN takes it
    const Launches mended("GPU stray NaNs");
    check_infinity({{dtype, device, kLayouts.at(seed / 3 % 2)},
                    {8, 128, draw.between(26, 30), draw.between(26, 30)},
                    {128, width, size, size},
                    stride,
                    seed % 7 == 6 ? 2 : 1},
                   draw);
    const bool mixes_groups = stride == 3 ? built_with("cuDNN") : dtype != DType::Float32 && width < 8;
    CHECK(mended() == (mixes_groups ? 4 : 0));
  }
}

GPU_TEST("narrow groups add their input's gradient to another, with an infinity too") {
  const auto gradient = [&](DType dtype, int64_t size) {
    const TensorOptions options{dtype, device, Layout::ChannelsLast};
    const Tensor dy = ones({8, 128, 28, 28}, {dtype, device});
    dy.reshape({-1}).rows(100, 1).fill_(INFINITY);
    const Tensor w = ones({128, 2, size, size}, options);
    const auto branches = [&](const Tensor& t) {
      return conv2d(t, w, {}, {.padding = size / 2, .groups = 64}) + t * 2.0;
    };
    return forward_backward(branches, ones(dy.shape(), options), dy.to(options)).dx;
  };
  for (const int64_t size : {3, 9})  // the second is left to cuDNN
    CHECK(same(gradient(DType::BFloat16, size), gradient(DType::Float64, size)));
}
