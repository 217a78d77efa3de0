#include "support.h"

namespace {

// Muon's iteration on a matrix, from differentiable ops.
Tensor orthogonalized(Tensor x, const MuonOptions& options) {
  const auto [a, b, c] = options.coefficients;
  x = x / sqrt(sum(x * x));
  for (int i = 0; i < options.iterations; ++i) {
    const Tensor gram = matmul(x, x, {.transpose_b = true});
    x = a * x + matmul(b * gram + c * matmul(gram, gram), x);
  }
  return x;
}

}  // namespace

DEVICE_TEST("SGD follows its formula, per group") {
  for (const DType dtype : kWideTypes) {
    const Maker make{device, dtype};
    const Tensor plain = make.parameter({1});
    const Tensor heavy = make.parameter({1});
    const Tensor nesterov = make.parameter({1, 1, 1, 1, 1});
    const Tensor idle = make.parameter({1});
    SGD sgd({plain, idle}, {.lr = 0.1, .schedule = Schedule::linear_decay(2)});
    sgd.add_group({heavy}, {.lr = 0.1, .momentum = 0.5, .weight_decay = 1});
    sgd.add_group({nesterov}, {.lr = 0.1, .momentum = 0.5, .nesterov = true});
    const auto step = [&] {
      for (const Tensor& w : {plain, heavy, nesterov}) w.set_grad(full(w.shape(), 2, w.options()));
      sgd.step();
      sgd.zero_grad();
    };
    step();
    step();
    CHECK(near(plain, {1 - 0.2 - 0.1}));
    CHECK(near(heavy, {1 - 0.3 - 0.42}));
    CHECK(near(nesterov, Values(5, 1 - 0.3 - 0.35)));
    CHECK(near(idle, {1}));
    CHECK(sgd.steps() == 2);
    sgd.reset();
    sgd.set_lr(1, 2);
    step();
    CHECK(near(plain, {0.5}));
    CHECK(near(nesterov, Values(5, 0.35 - 3)));
  }
}

DEVICE_TEST("SGD updates more tensors than one launch holds") {
  Tensors weights;
  for (int64_t i = 0; i < 200; ++i) {
    weights.push_back(ones({i % 11}, {.device = device}).requires_grad_());
    weights.back().set_grad(full({i % 11}, static_cast<double>(i), {.device = device}));
  }
  SGD(weights, {.lr = 1, .momentum = 0.9}).step();
  for (size_t i = 0; i < weights.size(); ++i)
    CHECK(near(weights[i], Values(i % 11, 1 - static_cast<double>(i))));
}

DEVICE_TEST("Muon follows its formula for wide, tall and channels-last weights") {
  const Maker make{device};
  for (const Shape& shape : {Shape{8, 4, 3, 3}, Shape{9, 5}}) {
    for (const DType dtype : kFloatTypes) {
      const MuonOptions options{.lr = 0.2,
                                .momentum = 0.6,
                                .weight_decay = 0.1,
                                .iterations = 3,
                                .dtype = dtype,
                                .rescale = Schedule(2, [](int64_t step) { return step; })};
      Tensor expected = make.normal(shape) / 4;
      const Tensor w = expected.to({wide_type(dtype), device, Layout::ChannelsLast}).clone().requires_grad_();
      Muon muon({w}, options);
      Tensor velocity = zeros_like(expected);
      for (int step = 0; step < 2; ++step) {
        const Tensor gradient = make.normal(shape);
        w.set_grad(gradient.to(w.dtype()));
        muon.step();
        velocity = 0.6 * velocity + gradient;
        if (step == 1) expected = expected * sqrt(static_cast<double>(shape[0]) / sum(expected * expected));
        const Tensor update = orthogonalized((gradient + 0.6 * velocity).reshape({shape[0], -1}), options);
        expected = (expected - 0.2 * update.reshape(shape)) * (1 - 0.2 * 0.1);
        CHECK(close(w, expected, rounding_of(dtype)));
      }
    }
  }
}

TEST_CASE("optimizers refuse what they cannot do right") {
  const Tensor w = ones({2}).requires_grad_();
  CHECK_ERROR(SGD({}, {}), "SGD", "none");
  CHECK_ERROR(SGD({w, w}, {}), "SGD", "twice");
  CHECK_ERROR(SGD({w}, {.lr = -1}), "SGD", "lr", "-1");
  CHECK_ERROR(SGD({w}, {.nesterov = true}), "SGD", "momentum");
  CHECK_ERROR(SGD({ones({2}, {DType::Float16})}, {}), "SGD", "float32", "float16");
  CHECK_ERROR(Muon({w}, {}), "Muon", "[2]");
  SGD sgd({w}, {});
  CHECK_ERROR(sgd.step(), "SGD::step", "no parameter has a gradient");
  w.set_grad(ones({2}));
  const Tape tape;
  const Tensor pending = w * w;
  CHECK_ERROR(sgd.step(), "SGD::step", "multiply saved");
  CHECK(near(w, {1, 1}));
}

TEST_CASE("schedules") {
  CHECK(Schedule()(1000) == 1);
  CHECK(Schedule::linear_decay(4, 0.3).factors() == Values{1, 0.75, 0.5, 0.3, 0.3});
  CHECK(Schedule::multi_step({1, 3}, 0.5).factors() == Values{1, 0.5, 0.5, 0.25});
  CHECK(Schedule::polynomial(2, 2).factors() == Values{1, 0.25, 0});
  CHECK(Schedule::cosine(6, 0.2)(2) == doctest::Approx(0.8));
  CHECK(Schedule::cosine(6, 0.2)(99) == doctest::Approx(0.2));
  CHECK(Schedule::linear_decay(2).after_warmup(3).factors() == Values{0.25, 0.5, 0.75, 1, 0.5, 0});
  CHECK_ERROR(Schedule::cosine(0), "Schedule", "got 0");
  CHECK_ERROR(Schedule(2, [](int64_t) { return NAN; }), "Schedule", "nan");
}

DEVICE_TEST("a weight average moves towards the weights, and can replace them") {
  const Tensor w = Maker{device}.parameter({0, 10});
  const Tensor count = zeros({}, {DType::Int64, device});
  WeightAverage average(Tensors{w, count});
  w.fill_(20);
  count.fill_(3);
  average.update(0.25);
  average.apply();
  CHECK(near(w, {5, 12.5}));
  CHECK(count.item() == 3);
}

DEVICE_TEST("AdamW follows its formula") {
  const Maker make{device};
  const Tensor w = make.parameter({2});
  AdamW adam({w}, {.lr = 0.1, .betas = {0.8, 0.9}, .eps = 0.01, .weight_decay = 0.5});
  double expected = 2;
  double first = 0;
  double second = 0;
  int step = 0;
  for (const double gradient : {1.0, -3.0, 0.5}) {
    w.set_grad(make.vector({gradient}));
    adam.step();
    ++step;
    first = 0.8 * first + 0.2 * gradient;
    second = 0.9 * second + 0.1 * gradient * gradient;
    expected = 0.95 * expected - 0.1 * first / (1 - std::pow(0.8, step)) /
                                     (std::sqrt(second / (1 - std::pow(0.9, step))) + 0.01);
    CHECK(near(w, {expected}, 1e-14));
  }
}

DEVICE_TEST("clipping scales all gradients together, and only down") {
  const Maker make{device};
  const Tensors parameters{make.parameter({0}), make.parameter({0}), make.parameter({0})};
  parameters[0].set_grad(make.vector({3}));
  parameters[1].set_grad(make.vector({-4}));
  CHECK(near(clip_grad_norm_(parameters, 10), {5}));
  CHECK(near(clip_grad_norm_(parameters, 1), {5}));
  CHECK(near(concat({parameters[0].grad(), parameters[1].grad()}), {0.6, -0.8}));
  CHECK_ERROR(clip_grad_norm_(parameters, -1), "clip_grad_norm_", "-1");
}

DEVICE_TEST("the loss scale falls after an overflow, and grows after good steps") {
  const Maker make{device, DType::Float32};
  const Tensor w = make.parameter({0});
  SGD sgd({w}, {.lr = 1});
  LossScaler scaler(device, {.init_scale = 8, .growth_interval = 2});
  Values scales;
  for (const double gradient : {8.0, double{NAN}, 4.0, 4.0}) {
    w.set_grad(make.vector({gradient}));
    scaler.step({sgd});
    scales.push_back(scaler.current_scale());
  }
  CHECK(scales == Values{8, 4, 4, 8});
  CHECK(near(w, {-3}));
}
