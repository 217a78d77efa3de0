#include <ballast/core/backend/convolution.h>

#include "support.h"

GPU_TEST("timed cuDNN plans and im2col both agree with float64, also when chosen during a capture") {
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32}) {
    for (const Layout layout : kLayouts) {
      const Maker make{device, dtype};
      const Tensor x = make.normal({16, 40, 15, 15}, layout);
      const Tensor dy = make.normal({16, 64, 15, 15}, layout);
      const Tensor filters = make.normal({64, 40, 3, 3});
      Tensors results;
      const auto run = [&](DType type) {
        const Tensor w = filters.to(type).clone().requires_grad_();
        const Pass pass = forward_backward([&](const Tensor& t) { return conv2d(t, w, {}, {.padding = 1}); },
                                           x.to(type), dy.to(type));
        results = {pass.y, pass.dx, w.grad()};
      };
      run(DType::Float64);
      const Tensors expected = results;
      for (const char* without_cudnn : {"0", "1"}) {
        const Variable choice("BALLAST_NO_CUDNN", without_cudnn);
        const Launches path(without_cudnn[0] == '0' && built_with("cuDNN") ? "cuDNN" : "im2col");
        Graph(device, [&] { run(dtype); }).replay();
        CHECK(path() == 3);
        INFO(dtype, " ", layout, ", im2col ", without_cudnn[0]);
        for (size_t i = 0; i < results.size(); ++i) CHECK(close(results[i], expected[i], rounding_of(dtype)));
      }
    }
  }
}

GPU_TEST("cuDNN takes a volume whole, plain and transposed, and a transformer's patches") {
  if (!built_with("cuDNN")) return;
  struct Row {
    Shape x, w;
    std::function<Tensor(const Tensor&, const Tensor&)> run;
  };
  const std::vector<Row> rows{
      {{2, 16, 9, 10, 11},
       {24, 16, 3, 2, 3},
       [](const Tensor& x, const Tensor& w) {
         return conv3d(x, w, {}, {.stride = {2, 1, 2}, .padding = {1, 0, 2}, .dilation = {1, 2, 1}});
       }},
      {{2, 16, 5, 6, 7},
       {16, 8, 2, 2, 2},
       [](const Tensor& x, const Tensor& w) { return conv_transpose3d(x, w, {}, {.stride = 2}); }},
      {{3, 3, 48, 32}, {40, 3, 16, 16}, [](const Tensor& x, const Tensor& w) {
         return conv2d(x, w, {}, {.stride = 16});
       }}};
  for (const Row& row : rows) {
    for (const Layout layout : kLayouts) {
      const Maker make{device, DType::BFloat16};
      const Tensor x = make.normal(row.x, layout);
      const Tensor filters = make.normal(row.w);
      const Tensor dy = make.normal(row.run(x, filters).shape(), layout);
      const auto results = [&](DType type) {
        const Tensor w = filters.to(type).clone().requires_grad_();
        const Pass pass =
            forward_backward([&](const Tensor& t) { return row.run(t, w); }, x.to(type), dy.to(type));
        return Tensors{pass.y, pass.dx, w.grad()};
      };
      const Tensors expected = results(DType::Float64);
      const Launches path("cuDNN");
      const Tensors actual = results(DType::BFloat16);
      INFO(row.w, " ", layout);
      CHECK(path() == 3);
      for (size_t i = 0; i < actual.size(); ++i)
        CHECK(close(actual[i], expected[i], rounding_of(DType::BFloat16)));
    }
  }
}

GPU_TEST("a convolution that meets only padding is 0, and does not count against cuDNN's engines") {
  if (!built_with("cuDNN")) return;
  const TensorOptions options{DType::Float16, device, Layout::ChannelsLast};
  const Launches launches("cuDNN");
  const Tensor y = conv2d(ones({2, 40, 5, 1}, options), ones({40, 40, 1, 1}, options), {},
                          {.stride = 2, .padding = {0, 1}});
  CHECK(same(y, zeros_like(y)));
  CHECK(launches() == 1);
}

GPU_TEST("float32 products keep their digits unless TF32 is allowed") {
  const Tensor a = Maker{device, DType::Float32}.normal({512, 512});
  const Tensor exact = matmul(a.to(DType::Float64), a.to(DType::Float64));
  CHECK(close(matmul(a, a), exact, 1e-5));
  set_math_options({.tf32 = true});
  CHECK(math_options().tf32);
  const Tensor fast = matmul(a, a);
  set_math_options({});
  CHECK(close(fast, exact, 3e-3));
}

GPU_TEST("Winograd's transform may be allowed without TF32, and has plans of its own") {
  if (!built_with("cuDNN")) return;
  const Maker make{device, DType::Float32};
  const Tensor x = make.normal({16, 64, 16, 16});
  const Tensor w = make.normal({64, 64, 3, 3});
  const Tensor exact = conv2d(x.to(DType::Float64), w.to(DType::Float64), {}, {.padding = 1});
  set_math_options({.winograd = true});
  const Tensor fast = conv2d(x, w, {}, {.padding = 1});
  set_math_options({});
  CHECK(close(fast, exact, 2e-4));
  CHECK(close(conv2d(x, w, {}, {.padding = 1}), exact, 1e-5));
  CHECK(detail::ConvolutionBackend::cuda().plans().find(" winograd") != std::string::npos);
}

GPU_TEST("a depthwise filter too large for our kernels ignores a plan from before cuDNN could compile one") {
  if (!built_with("cuDNN")) return;
  const auto& kernels = detail::ConvolutionBackend::cuda();
  const Maker make{device, DType::BFloat16};
  const Tensor x = make.normal({16, 64, 24, 24}, Layout::ChannelsLast);
  const Tensor w = make.normal({64, 1, 9, 9});
  const Conv2dOptions options{.padding = 4, .groups = 64};
  const Launches launches("cuDNN");
  const Tensor y = conv2d(x, w, {}, options).clone();
  CHECK(launches() == 1);
  CHECK(close(y, conv2d(x.to(DType::Float64), w.to(DType::Float64), {}, options),
              rounding_of(DType::BFloat16)));

  std::string old = kernels.plans();
  const std::string word = " compiles";
  REQUIRE(old.find(word) != std::string::npos);
  for (size_t at = 0; (at = old.find(word)) != std::string::npos;) old.erase(at, word.size());
  kernels.adopt_plans(old);
  CHECK(same(conv2d(x, w, {}, options), y));
}

GPU_TEST("a size near one that was timed takes its plan, also in a graph, and adds none to a checkpoint") {
  if (!built_with("cuDNN")) return;
  const auto& kernels = detail::ConvolutionBackend::cuda();
  const Maker make{device, DType::BFloat16};
  const Tensor w = make.normal({48, 40, 3, 3});
  const auto agrees_at = [&](int64_t height, int64_t width) {
    const Tensor x = make.normal({8, 40, height, width}, Layout::ChannelsLast);
    Tensor y;
    const Graph graph(device, [&] { y = conv2d(x, w).clone(); });
    graph.replay();
    return close(y, conv2d(x.to(DType::Float64), w.to(DType::Float64)), rounding_of(DType::BFloat16));
  };
  CHECK(agrees_at(60, 70));
  const std::string timed = kernels.plans();
  const Launches launches("cuDNN");
  CHECK(agrees_at(51, 63));
  CHECK(agrees_at(77, 90));
  CHECK(launches() == 2);
  CHECK(kernels.plans() == timed);
  CHECK(agrees_at(300, 400));
  CHECK(kernels.plans() != timed);
}
