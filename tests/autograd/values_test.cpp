// Worked values and refusals of the everyday ops. The table in op_cases.cpp checks their gradients.
#include "support.h"

namespace {

// Convolution straight from its definition.
Tensor direct_convolution(const Tensor& x, const Tensor& w, const Shape& out, const Conv2dOptions& o) {
  const Values input = x.to_vector();
  const Values filters = w.to_vector();
  const Shape& xs = x.shape();
  const Shape& ws = w.shape();
  Values y(out.numel());
  for (int64_t i = 0; i < out.numel(); ++i) {
    const int64_t k = i / out.numel(2) % out[1];
    for (int64_t j = 0; j < ws.numel(1); ++j) {
      const int64_t channel = k / (out[1] / o.groups) * ws[1] + j / ws.numel(2);
      const int64_t row =
          i / out[3] % out[2] * o.stride.height - o.padding.height + j / ws[3] % ws[2] * o.dilation.height;
      const int64_t column = i % out[3] * o.stride.width - o.padding.width + j % ws[3] * o.dilation.width;
      if (row < 0 || row >= xs[2] || column < 0 || column >= xs[3]) continue;
      y[i] += input[((i / out.numel(1) * xs[1] + channel) * xs[2] + row) * xs[3] + column] *
              filters[k * ws.numel(1) + j];
    }
  }
  return from_values(out, y, {DType::Float64});
}

}  // namespace

DEVICE_TEST("elementwise ops give their formulas") {
  const Maker make{device};
  const Tensor x = make.vector({-2, 0, 1});
  CHECK(near(relu(x), {0, 0, 1}));
  CHECK(near(leaky_relu(x), {-0.02, 0, 1}));
  CHECK(near(elu(x, 2), {-1.729329, 0, 1}));
  CHECK(near(silu(x), {-0.238406, 0, 0.731059}));
  CHECK(near(gelu(x), {-0.045500, 0, 0.841345}));
  CHECK(near(sigmoid(x), {0.119203, 0.5, 0.731059}));
  CHECK(near(tanh(x), {-0.964028, 0, 0.761594}));
  CHECK(near(exp(x), {0.135335, 1, 2.718282}));
  CHECK(near(log(x), {NAN, -INFINITY, 0}));
  CHECK(near(sqrt(abs(x)), {1.414214, 0, 1}));
  CHECK(near(clamp(x, -1, 0.5), {-1, 0, 0.5}));
  CHECK(near(1 - x / 4, {1.5, 1, 0.75}));
  CHECK(near(make({2, 1}, {10, 20}) - x, {12, 10, 9, 22, 20, 19}));
  CHECK(near(x * x / make({}, {2}), {2, 0, 0.5}));
  for (const DType dtype : kFloatTypes) {
    const Tensor nan = full({9}, NAN, {dtype, device});
    for (const Tensor& y : {relu(nan), leaky_relu(nan, 0), elu(nan), silu(nan), gelu(nan), clamp(nan, 0, 1)})
      CHECK(near(y, Values(9, NAN)));
  }
  CHECK_ERROR(x + make.vector({1, 2}), "add", "[3]", "[2]");
  CHECK_ERROR(x * x.to(DType::Float32), "multiply", "float64", "float32");
  CHECK_ERROR(relu(x.to(DType::Int64)), "relu", "floating-point", "int64");
  CHECK_ERROR(exp(Tensor()), "exp", "undefined");
}

DEVICE_TEST("a reduction over no axes gives a copy") {
  const std::vector<int> none;
  for (const DType dtype : {DType::Float32, DType::Int64}) {
    const Tensor x = ones({2}, {dtype, device});
    for (const Tensor& y : {sum(x, none), max(x, none), min(x, none, true)}) y.fill_(5);
    CHECK(near(x, {1, 1}));
  }
}

DEVICE_TEST("reductions follow logical axes") {
  for (const Layout layout : kLayouts) {
    const Tensor x = Maker{device}({2, 2, 3}, {1, 2, 3, 4, 9, 6, 7, 7, 0, 1, NAN, 5}).to(layout);
    CHECK(near(sum(x, {2}), {6, 19, 14, NAN}));
    CHECK(near(mean(x, {0, 1}), {3.25, NAN, 3.5}));
    CHECK(sum(x, {-2}, true).shape() == Shape{2, 1, 3});
    CHECK(near(argmax(x, 2), {2, 1, 0, 1}));
    CHECK(near(argmax(x, 1), {1, 1, 1, 0, 1, 1}));
    CHECK_ERROR(sum(x, {3}), "sum", "[2, 2, 3]", "axis 3");
    CHECK_ERROR(mean(x, {1, -2}), "mean", "twice");
  }
  CHECK(near(sum(zeros({0, 2}, {.device = device}), {0}), {0, 0}));
  CHECK(near(mean(zeros({0, 2, 3, 2}, {.device = device}), {0, 2}), Values(4, NAN)));
  CHECK(near(sum(ones({3'000'001}, {.device = device})), {3'000'001}, 0));
  CHECK(near(sum(ones({3 << 20}, {DType::BFloat16, device})), {3 << 20}, 0));
  const Tensor long_rows = zeros({2, 5000}, {.device = device});
  long_rows.reshape({-1}).rows(9321, 2).fill_(1);
  CHECK(near(argmax(long_rows, 1), {0, 4321}));
}

DEVICE_TEST("matmul and linear") {
  const Maker make{device};
  const Tensor a = make({2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(near(matmul(a, make({3, 1}, {1, 0, -1})), {-2, -2}));
  CHECK(near(matmul(a, a, {.transpose_b = true}), {14, 32, 32, 77}));
  CHECK(near(linear(make.vector({1, 1, 1}), a, make.vector({0.5, -1})), {6.5, 14}));
  CHECK(near(matmul(make({1, 0}, {}), make({0, 2}, {})), {0, 0}));
  CHECK_ERROR(matmul(a, a), "matmul", "[2, 3] and [2, 3]");
  CHECK_ERROR(linear(a, a, make.vector({1})), "linear", "bias", "[2]", "[1]");
  // Large enough to be shared among threads, along either side of the result.
  for (const auto& [m, n] : {std::pair<int64_t, int64_t>{301, 45}, {45, 301}}) {
    const Tensor left = make.normal({m, 99});
    const Tensor right = make.normal({99, n});
    CHECK(close(matmul(left, right), sum(left.reshape({m, 99, 1}) * right, {1}), 1e-12));
  }
}

DEVICE_TEST("convolution equals its definition over random shapes") {
  std::mt19937 random(4);
  const auto pick = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  for (int trial = 0; trial < 30; ++trial) {
    const Conv2dOptions o{
        {pick(1, 3), pick(1, 2)}, {pick(0, 2), pick(0, 3)}, {pick(1, 2), pick(1, 2)}, pick(1, 3)};
    const Maker make{device, kWideTypes.at(trial % 2)};
    const Tensor w = make.normal({o.groups * pick(1, 4), pick(1, 8), pick(1, 3), pick(1, 3)});
    const Tensor x =
        make.normal({pick(1, 3), o.groups * w.size(1), pick(5, 9), pick(5, 9)}, kLayouts.at(trial / 2 % 2));
    const Tensor y = conv2d(x, w, {}, o);
    INFO(x.shape(), " ", w.shape());
    CHECK(y.layout() == x.layout());
    CHECK(close(y, direct_convolution(x, w, y.shape(), o), rounding_of(make.dtype)));
  }
}

DEVICE_TEST("convolution of a batch equals that of its images") {
  const Maker make{device};
  const Tensor x = make.normal({7, 16, 20, 20});  // several chunks of patches on the CPU
  const Tensor dy = make.normal({7, 4, 18, 18});
  const Tensor w = make.normal({4, 16, 3, 3}).requires_grad_();
  const auto convolve = [&](const Tensor& input) { return conv2d(input, w); };
  const Pass whole = forward_backward(convolve, x, dy);
  const Tensor dw = w.grad();
  w.zero_grad();
  for (int64_t i = 0; i < 7; ++i) {
    const Pass one = forward_backward(convolve, x.rows(i, 1), dy.rows(i, 1));
    CHECK(close(one.y, whole.y.rows(i, 1), 1e-12));
    CHECK(close(one.dx, whole.dx.rows(i, 1), 1e-12));
  }
  CHECK(close(w.grad(), dw, 1e-12));
  w.zero_grad();
  CHECK(forward_backward(convolve, x.rows(0, 0), dy.rows(0, 0)).y.shape() == Shape{0, 4, 18, 18});
  CHECK(same(w.grad(), zeros_like(w)));
  CHECK_ERROR(conv2d(make.normal({1, 3, 9, 9}), w), "conv2d", "[1, 3, 9, 9]", "[4, 16, 3, 3]");
  CHECK_ERROR(conv2d(make.normal({1, 16, 2, 9}), w), "conv2d", "no smaller");
  CHECK_ERROR(conv2d(x, w, {}, {.stride = 0}), "conv2d", "stride", "0x0");
}

DEVICE_TEST("pooling") {
  const Maker make{device};
  const Tensor x = make({1, 1, 3, 5}, {1, 5, 2, 2, 9, 3, 4, 2, 1, 9, 9, 9, 9, 9, 9});
  const Pass pooled =
      forward_backward([](const Tensor& t) { return max_pool2d(t, 2); }, x, make({1, 1, 1, 2}, {10, 20}));
  CHECK(near(pooled.y, {5, 2}));
  CHECK(near(pooled.dx, {0, 10, 20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}));
  CHECK(near(max_pool2d(-x, 3, {3, 1}), {-1, -1}));
  CHECK(near(avg_pool2d(x, 3, {3, 1}), {13.0 / 9, 25.0 / 9}));
  CHECK(near(global_avg_pool(x), {83.0 / 15}));
  CHECK(same(global_max_pool(make({1, 2, 3}, {1, 5, 2, -4, -6, -3})), make({1, 2}, {5, -3})));
  CHECK(near(global_max_pool(make({2, 1, 1, 3}, {1, NAN, 3, -INFINITY, -INFINITY, -INFINITY})),
             {NAN, -INFINITY}));
  CHECK_ERROR(max_pool2d(x, 4), "max_pool2d", "4x4", "[1, 1, 3, 5]");
  CHECK_ERROR(avg_pool2d(x, 2, {.padding = 2}), "avg_pool2d", "half the window");
}

DEVICE_TEST("cross-entropy") {
  const Maker make{device};
  const Maker integers{device, DType::Int64};
  const Tensor logits = make({2, 3}, {1, 2, 3, 1000, 1000, 1000});
  const Tensor labels = integers.vector({2, 0});
  CHECK(near(cross_entropy(logits, labels, {Reduction::None}), {0.407606, 1.098612}));
  CHECK(near(cross_entropy(logits, labels.to(DType::UInt8)), {0.753109}));
  CHECK(near(cross_entropy(logits, labels, {Reduction::Sum, 0.3}), {1.806218}));
  CHECK(near(cross_entropy(logits, labels, {.weight = make.vector({1, 1, 3})}), {0.580358}));
  CHECK(near(cross_entropy(make({1, 2}, {0, -INFINITY}), integers.vector({0})), {0}));

  CHECK_ERROR(cross_entropy(logits, integers.vector({0, 3})).item(), "cross_entropy", "[0, 3)", "got 3");
  CHECK(near(cross_entropy(logits, labels), {0.753109}));  // the device is still usable
  CHECK_ERROR(cross_entropy(logits, make.vector({0, 1})), "cross_entropy", "int64", "float64");
  CHECK_ERROR(cross_entropy(logits, integers.vector({0})), "cross_entropy", "[2]", "[1]");
}

DEVICE_TEST("a confusion matrix counts labels against predictions") {
  ConfusionMatrix matrix(2, device, 9);
  matrix.add(Maker{device}({4, 2}, {1, 0, 0, 1, 0, 1, 5, 0}),
             Maker{device, DType::Int64}.vector({0, 0, 1, 9}));
  CHECK(near(matrix.counts(), {1, 1, 0, 1}));
  CHECK(matrix.accuracy() == doctest::Approx(2.0 / 3));
  CHECK(matrix.class_accuracies() == Values{0.5, 1});
  matrix.reset();
  CHECK(std::isnan(matrix.accuracy()));
}

DEVICE_TEST("indexing, comparing and picking") {
  const Maker make{device};
  const Tensor x = make({2, 3}, {1, 5, 3, 4, 2, 6});
  CHECK(near(transpose(x), {1, 4, 5, 2, 3, 6}));
  CHECK(near(slice(x, 1, 0, 3, 2), {1, 3, 4, 6}));
  CHECK(near(slice(x, -1, -2, -1), {5, 2}));
  CHECK(near(concat({x, slice(x, 1, 0, 1)}, 1), {1, 5, 3, 1, 4, 2, 6, 4}));
  CHECK(near(gather(x, 1, from_values({2, 2}, {2, 2, 0, 1}, {DType::Int64, device})), {3, 3, 4, 2}));
  CHECK(near(where(x > 3, x, -1), {-1, 5, -1, 4, -1, 6}));
  CHECK(near(eq(x, 4), {0, 0, 0, 1, 0, 0}));
  CHECK(near(one_hot(from_values({3}, {1, 0, 2}, {DType::Int32, device}), 2), {0, 1, 1, 0, 0, 0}));
  CHECK(near(x.clone().lerp_(make.vector({3, 1, -1}), 0.25), {1.5, 4, 2, 3.75, 1.75, 4.25}));
  CHECK(near(max(x, {0}), {4, 5, 6}));
  CHECK(near(min(x), {1}));
  CHECK(near(softmax(make.vector({1000, 1000 + std::log(3.0)}), 0), {0.25, 0.75}));
  CHECK(near(mse_loss(x, x + 2), {4}));
  CHECK(near(mse_loss(x * 0 + 3, ones_like(x).to(DType::Int64)), {4}));
  CHECK_ERROR(slice(x, 1, 0, 4), "slice", "4");
  CHECK_ERROR(concat({x, transpose(x)}, 0), "concat", "[3, 2]");
  CHECK_ERROR((gather(x, 1, full({2, 1}, 3, {DType::Int64, device})), synchronize(device)), "gather", "3");
}

DEVICE_TEST("bilinear resizing") {
  const Tensor x = Maker{device}({1, 1, 1, 2}, {0, 12});
  CHECK(near(interpolate(x, {1, 4}), {0, 3, 9, 12}));
  CHECK(near(interpolate(x, {1, 4}, {.align_corners = true}), {0, 4, 8, 12}));
  CHECK(near(interpolate(x, {2, 1}), {6, 6}));
}

DEVICE_TEST("dropout keeps the mean, and backward drops the same values") {
  const Tensor x = ones({20000}, {DType::Float64, device});
  const Pass pass = forward_backward([](const Tensor& in) { return dropout(in, 0.75); }, x, x);
  CHECK(same(pass.dx, pass.y));
  CHECK(near(max(pass.y), {4}));
  CHECK(near(mean(pass.y), {1}, 0.05));
  CHECK(same(dropout(x, 0.75, false), x));
  CHECK_ERROR(dropout(x, 1.5), "dropout", "1.5");
}

DEVICE_TEST("the margin loss is finite at cosines of 1 and -1") {
  const Tensor label = zeros({1}, {DType::Int64, device});
  for (const DType dtype : kFloatTypes) {
    const Maker make{device, dtype};
    for (const double side : {1.0, -1.0}) {
      const Tensor embedding = make({1, 2}, {side, 0}).requires_grad_();
      const Tensor weight = make({2, 2}, {1, 0, 0, 1}).requires_grad_();
      Tape tape;
      const Tensor loss =
          angular_margin_loss(matmul(normalize(embedding), transpose(normalize(weight))), label);
      tape.backward(loss);
      CHECK(std::isfinite(loss.item() + sum(embedding.grad()).item() + sum(weight.grad()).item()));
    }
  }
  const Tensor cosines = Maker{device}({1, 2}, {std::cos(0.5), 0.25});
  CHECK(near(angular_margin_loss(cosines, label, {.scale = 2, .margin = 0.3}),
             {std::log1p(std::exp(0.5 - 2 * std::cos(0.8)))}));
}

DEVICE_TEST("when every pixel is ignored, the loss and its gradient are 0") {
  for (const Tensor& weight : {Tensor(), Maker{device}.vector({1, 2, 3})}) {
    const Tensor logits = Maker{device}.normal({2, 3, 2, 2}).requires_grad_();
    Tape tape;
    const Tensor loss = cross_entropy(logits, full({2, 2, 2}, 255, {DType::UInt8, device}),
                                      {.weight = weight, .ignore_index = 255});
    tape.backward(loss);
    CHECK(loss.item() == 0);
    CHECK(same(logits.grad(), zeros_like(logits)));
  }
}

DEVICE_TEST("mean IoU leaves out ignored pixels and absent classes") {
  ConfusionMatrix seen(3, device, 255);
  seen.add(Maker{device}({1, 3, 4}, {1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1}),
           from_values({1, 4}, {0, 1, 1, 255}, {DType::UInt8, device}));
  CHECK(std::isnan(seen.class_ious()[2]));
  CHECK(seen.mean_iou() == 0.5);
}
