// The CPU's convolutions: Winograd, the direct ones, oneDNN and im2col.
#include <ballast/core/cpu/simd.h>

#include "autograd/op_cases.h"

namespace {

// With x used twice, so that one gradient is added to another.
Tensors convolve(const Tensor& x, const Tensor& filters, const Conv2dOptions& options, DType dtype) {
  const Tensor w = filters.to(dtype).clone().requires_grad_();
  const Tensor input = x.to(dtype).clone().requires_grad_();
  Tape tape;
  const Tensor y = conv2d(input, w, {}, options) + conv2d(input, w.detach(), {}, options);
  manual_seed(0);
  tape.backward(y, randn(y.shape()).to(y.options()));
  return {y, input.grad(), w.grad()};
}

void check_against_float64(const Tensor& x, const Tensor& w, const Conv2dOptions& options, double tolerance) {
  INFO(x.shape(), " ", x.layout(), " by ", w.shape(), ", stride ", options.stride, ", padding ",
       options.padding, ", dilation ", options.dilation);
  const Tensors exact = convolve(x, w, options, DType::Float64);
  const Tensors rounded = convolve(x, w, options, DType::Float32);
  for (size_t i = 0; i < exact.size(); ++i)
    CHECK_MESSAGE(close(rounded[i], exact[i], tolerance), "result ", i);
}

bool has_avx2() { return detail::vector_floats() >= 8; }

// Draws the rest of a problem with these channels in each group, and checks all passes of `method` on it.
void check_direct(const char* method, uint64_t seed, Draw& draw, int64_t groups, Size2 channels,
                  Layout layout) {
  const auto pair = [&](int64_t low, int64_t high) {
    return Size2(draw.between(low, high), draw.between(low, high));
  };
  const bool usual = seed % 2 == 0;
  const Size2 size = usual ? Size2(2 * draw.between(0, 3) + 1) : pair(1, 7);
  const Conv2dOptions options{usual ? Size2(draw.between(1, 2)) : pair(1, 3),
                              usual ? Size2(size.width / 2) : pair(0, 4),
                              seed % 3 == 0 ? pair(1, 3) : Size2(1), groups};
  const auto side = [&](int64_t reach, int64_t padding) {
    return std::max<int64_t>(reach - 2 * padding, 0) + draw.between(1, seed % 16 < 2 ? 60 : 12);
  };
  const Tensor x = randn({draw.between(1, 3), groups * channels.height,
                          side(options.dilation.height * (size.height - 1), options.padding.height),
                          side(options.dilation.width * (size.width - 1), options.padding.width)})
                       .to(layout);
  const Tensor w = randn({groups * channels.width, channels.height, size.height, size.width});
  const Launches launches(method);
  check_against_float64(x, w, options, 2e-5);
  CHECK(launches() >= 3);
  if (seed % 5 > 1) return;

  const Variable in_float32("BALLAST_NO_ONEDNN_BF16", "1");
  const DType half = seed % 5 == 0 ? DType::Float16 : DType::BFloat16;
  const Tensors exact = convolve(x.to(half), w.to(half), options, DType::Float64);
  const Tensors rounded = convolve(x, w, options, half);
  for (size_t i = 0; i < exact.size(); ++i) CHECK(close(rounded[i], exact[i], 2 * rounding_of(half)));
  CHECK(launches() >= 6);
}

}  // namespace

TEST_CASE("depthwise convolutions and narrow groups agree with float64") {
  for (int seed = 0; seed < trials(90); ++seed) {
    Draw draw(seed, true);
    const bool depthwise = draw.between(0, 2) > 0;
    const Size2 channels = depthwise ? Size2(1) : Size2(draw.between(1, 5), draw.between(1, 5));
    const int64_t groups = seed % 7 < 3 ? 8 * draw.between(1, 5) : draw.between(depthwise ? 2 : 8, 36);
    check_direct("groups in lanes", seed, draw, groups, channels,
                 kLayouts.at(draw.between(0, 2) > 0 ? 1 : 0));
  }
}

TEST_CASE("depthwise convolutions of 256 channels, which are copied for large filters, agree with float64") {
  for (const int64_t size : {3, 5})
    check_against_float64(randn({1, 256, 6, 9}).to(Layout::ChannelsLast), randn({256, 1, size, size}),
                          {.padding = 1, .groups = 256}, 2e-5);
}

TEST_CASE("channels-last convolutions with few weights agree with float64") {
  if (!has_avx2()) return;
  const Variable choice("BALLAST_NO_WINOGRAD", "1");
  for (int seed = 0; seed < trials(50); ++seed) {
    Draw draw(seed, true);
    const int64_t groups = draw.between(0, 2) == 0 ? draw.between(2, 3) : 1;
    const Size2 channels(seed % 7 < 2 ? draw.between(1, 5) : 8 * draw.between(1, 2), 8 * draw.between(1, 7));
    check_direct("filters in lanes", seed, draw, groups, channels, Layout::ChannelsLast);
  }
}

TEST_CASE("with AVX2, the gradients of wide layers are direct too, and agree with float64 (slow)" *
          doctest::skip(!has_avx2())) {
  const int widest = std::exchange(detail::vector_floats(), 8);
  for (const Shape& w : {Shape{520, 328, 1, 1}, {136, 144, 3, 3}}) {
    const Launches launches("filters in lanes");
    check_against_float64(randn({3, w[1], 19, 20}).to(Layout::ChannelsLast), randn(w),
                          {.stride = 2, .padding = w[2] / 2}, 2e-5);
    CHECK(launches() == 3);
  }
  detail::vector_floats() = widest;
}

TEST_CASE("direct convolutions of large images have the same bits for any number of threads (slow)") {
  const Launches onednn("oneDNN");
  for (const auto& [filters, layout] : {std::pair{Shape{40, 1, 3, 3}, Layout::ChannelsLast},
                                        {{40, 1, 5, 5}, Layout::ChannelsFirst},
                                        {{80, 2, 3, 3}, Layout::ChannelsLast},
                                        {{56, 40, 1, 1}, Layout::ChannelsLast},
                                        {{80, 8, 3, 3}, Layout::ChannelsLast}}) {
    if (filters[1] >= 8 && !has_avx2()) continue;
    const Tensor x = randn({2, 40, 61, 70}).to(layout);
    const Tensor w = randn(filters);
    const Conv2dOptions options{.padding = filters[2] / 2, .groups = 40 / filters[1]};
    check_against_float64(x, w, options, 2e-5);
    const auto with_threads = [&](int count) {
      const Threads threads(count);
      return convolve(x, w, options, DType::Float32);
    };
    const Tensors one = with_threads(1);
    const Tensors three = with_threads(3);
    for (size_t i = 0; i < one.size(); ++i) CHECK(same(one[i], three[i]));
  }
  CHECK(onednn() == 0);
}

TEST_CASE("convolutions of few pixels and many channels have the same bits for any number of threads (slow)" *
          doctest::skip(!has_avx2())) {
  struct Problem {
    const char* method;
    Shape x, w;
    int64_t stride = 1, groups = 1;
  };
  for (const Problem& p : {Problem{"Winograd", {5, 152, 7, 11}, {104, 152, 3, 3}},
                           {"Winograd", {9, 64, 22, 19}, {80, 64, 3, 3}},
                           {"Winograd", {1, 32, 17, 20}, {144, 32, 3, 3}},
                           {"filters in lanes", {3, 200, 9, 9}, {48, 200, 1, 1}},
                           {"filters in lanes", {3, 40, 13, 12}, {32, 40, 3, 3}, 2},
                           {"filters in lanes", {2, 48, 9, 10}, {32, 24, 3, 3}, 1, 2}}) {
    INFO(p.x, " by ", p.w);
    const Tensor x = randn(p.x).to(Layout::ChannelsLast);
    const Tensor w = randn(p.w);
    const Conv2dOptions options{.stride = p.stride, .padding = p.w[2] / 2, .groups = p.groups};
    const Tensors exact = convolve(x, w, options, DType::Float64);
    const Tensors one = (Threads(1), convolve(x, w, options, DType::Float32));
    for (size_t i = 0; i < one.size(); ++i) CHECK(close(one[i], exact[i], 2e-5));
    for (const int count : {2, 3, 7, 16, 50}) {
      const Threads threads(count);
      const Launches launches(p.method);
      const Tensors many = convolve(x, w, options, DType::Float32);
      CHECK(launches() == 5);
      for (size_t i = 0; i < one.size(); ++i) CHECK_MESSAGE(same(one[i], many[i]), count, " threads");
    }
  }
}

TEST_CASE("whether values are too large for Winograd does not depend on the number of threads" *
          doctest::skip(!has_avx2())) {
  const Tensor x = randn({3, 32, 16, 16}).to(Layout::ChannelsLast);
  const Tensor w = randn({32, 32, 3, 3}).to(Layout::ChannelsLast);
  const Launches winograd("Winograd");
  const auto takes = [&](double scale, int count) {
    const Threads threads(count);
    const int64_t before = winograd();
    conv2d(x * scale, w).data<float>();
    return winograd() > before;
  };
  CHECK(takes(1, 1));
  CHECK(!takes(0x1p15, 1));
  for (int power = 6; power < 15; ++power) CHECK(takes(std::exp2(power), 1) == takes(std::exp2(power), 16));
}

TEST_CASE("3x3 convolutions of many channels agree with float64") {
  const Launches winograd("Winograd");
  for (int seed = 0; seed < trials(24); ++seed) {
    Draw draw(seed, true);
    const int64_t channels = 8 * draw.between(2, seed % 4 == 0 ? 20 : 5);
    const int64_t batch = draw.between(2, seed % 4 == 1 ? 60 : 6);
    const Tensor x =
        randn({batch, channels, draw.between(5, 19), draw.between(5, 19)}).to(Layout::ChannelsLast);
    check_against_float64(x, randn({8 * draw.between(2, seed % 2 == 0 ? 19 : 9), channels, 3, 3}),
                          {.padding = {draw.between(0, 2), draw.between(0, 2)}}, 2e-5);
  }
  // Five passes for each of at least half the shapes; the others have too few or too empty tiles.
  if (has_avx2()) CHECK(winograd() >= 5 * trials(12));
}

TEST_CASE("our convolutions agree with float64 on either width of vector, at any address") {
  const int widest = detail::vector_floats();
  for (int width = 8; width <= widest; width *= 2) {
    detail::vector_floats() = width;
    const Launches winograd("Winograd");
    const Launches direct("filters in lanes");
    for (int64_t filters = 16; filters <= 96; filters += 16) {
      for (const int64_t size : {1, 3}) {
        const Tensor x = randn({2, 32, 11, 12}).to(Layout::ChannelsLast);
        const Tensor w = randn({filters, 32, size, size});
        check_against_float64(x, w, {.padding = size / 2}, 2e-5);
        std::vector<float> memory(x.numel() + 1);
        const Tensor odd = from_blob(memory.data() + 1, x.shape(), x.options()).copy_(x);
        CHECK(same(conv2d(odd, w, {}, {.padding = size / 2}), conv2d(x, w, {}, {.padding = size / 2})));
      }
    }
    CHECK(winograd() == 6 * 7);
    CHECK(direct() == 6 * 7);
  }
  detail::vector_floats() = widest;
}

TEST_CASE("in a 3x3 convolution, a value that is huge or not finite reaches only what depends on it") {
  for (const double hard : {1e30, -1e6, double{INFINITY}, double{NAN}}) {
    for (size_t operand = 0; operand < 3; ++operand) {
      INFO(hard, " in operand ", operand);
      const Tensors operands{randn({2, 16, 12, 12}), randn({16, 16, 3, 3}), randn({2, 16, 10, 10})};
      operands[operand].reshape({-1}).rows(55, 1).fill_(hard);
      const auto results = [&](DType dtype) {
        const TensorOptions options{dtype, Device::CPU, Layout::ChannelsLast};
        const Tensor x = operands[0].to(options).requires_grad_();
        const Tensor w = operands[1].to(options).requires_grad_();
        Tape tape;
        const Tensor y = conv2d(x, w) + conv2d(x, w.detach());
        tape.backward(y, operands[2].to(options));
        return Tensors{y, x.grad(), w.grad()};
      };
      const Tensors exact = results(DType::Float64);
      const Tensors rounded = results(DType::Float32);
      for (size_t i = 0; i < exact.size(); ++i) CHECK(near(rounded[i], exact[i].to_vector(), 1e-3));
    }
  }
}

TEST_CASE("convolutions with any options agree with float64, with oneDNN and without") {
  const Variable indirect("BALLAST_NO_DIRECT", "1");
  const Launches onednn("oneDNN");
  for (int seed = 0; seed < trials(240); ++seed) {
    Draw draw(seed, true);
    const auto pair = [&](int64_t low, int64_t high) {
      return Size2(draw.between(low, high), draw.between(low, high));
    };
    const int64_t groups = seed % 3 == 0 ? draw.size() : 1;
    const int64_t depth = seed % 6 == 0 ? 1 : draw.size();
    const Size2 size = seed % 5 == 0 ? 1 : pair(1, 4);
    const Conv2dOptions options{pair(1, 3), pair(0, size == Size2(1) ? 0 : 2), pair(1, seed % 4 == 0 ? 3 : 1),
                                groups};
    const Shape shape{draw.between(1, 3), groups * depth,
                      draw.between(1, 9) + options.dilation.height * (size.height - 1),
                      draw.between(1, 9) + options.dilation.width * (size.width - 1)};
    const Variable choice("BALLAST_NO_ONEDNN", seed % 7 == 0 ? "1" : "0");
    check_against_float64(randn(shape).to(kLayouts.at(draw.between(0, 1))),
                          randn({groups * (seed % 6 == 0 ? 1 : draw.size()), depth, size.height, size.width}),
                          options, 2e-5);
  }
  if (built_with("oneDNN")) CHECK(onednn() >= trials(120));
}

TEST_CASE("strided 1x1 convolutions are right for any number of channels") {
  const Variable indirect("BALLAST_NO_DIRECT", "1");
  for (int64_t channels = 1; channels <= 34; ++channels) {
    for (const Layout layout : kLayouts)
      check_against_float64(randn({1 + channels % 2 * 3, channels, 32, 32}).to(layout),
                            randn({16, channels, 1, 1}), {.stride = 2}, 2e-5);
  }
}

TEST_CASE("kept filters follow every write, also one through an old pointer") {
  // One for each method that keeps them.
  for (const Shape& shape :
       {Shape{12, 16, 2, 2}, Shape{16, 16, 2, 2}, Shape{16, 16, 3, 3}, Shape{16, 1, 3, 3}}) {
    const Tensor x = randn({4, 16, 12, 12}).to(Layout::ChannelsLast);
    const Tensor w = randn(shape).to(Layout::ChannelsLast);
    const Conv2dOptions options{.groups = 16 / shape[1]};
    const auto check = [&] {
      const Tensor expected = conv2d(x, w.clone(), {}, options);
      for (int call = 0; call < 3; ++call) CHECK(same(conv2d(x, w, {}, options), expected));
    };
    check();
    w.rows(3, 1).fill_(1);
    check();
    auto* values = w.mutable_data<float>();
    check();
    values[5] = 100;
    check();
  }
}
