// Tails, kinks, infinities and NaN, against values that are worked out by hand or by the plain formula.
#include <cfloat>

#include "support.h"

namespace {

using Elementwise = std::function<Tensor(const Tensor&)>;

Pass with_ones(const Elementwise& f, const Tensor& x) { return forward_backward(f, x, ones_like(x)); }

// An activation x * gate(x), with the gate as it is defined.
struct GatedCase {
  const char* name;
  Elementwise op;
  double (*gate)(double);
};

std::vector<GatedCase> gated_cases() {
  return {{"silu", silu, [](double x) { return 1 / (1 + std::exp(-x)); }},
          {"gelu", gelu, [](double x) { return std::erfc(-x / std::sqrt(2.0)) / 2; }},
          {"gelu_tanh", gelu_tanh,
           [](double x) { return (1 + std::tanh(std::sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2; }},
          {"hardswish", hardswish, [](double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; }},
          {"mish", mish, [](double x) { return std::tanh(std::log1p(std::exp(x))); }}};
}

// A norm that changes no value, and that what follows fuses with.
Tensor neutral_norm(const Tensor& x) {
  const TensorOptions wide{wide_type(x.dtype()), x.device()};
  const Shape channels{x.size(1)};
  return batch_norm(
      x, {ones(channels, wide), zeros(channels, wide), zeros(channels, wide), full(channels, 0.75, wide)},
      false, {.eps = 0.25});
}

}  // namespace

DEVICE_TEST("a confident prediction keeps its small loss and gradient") {
  const double rest = 2 * std::exp(-18);
  const Maker make{device, DType::Float32};
  for (const int64_t classes : {3, 50, 5000}) {
    for (const int64_t label : {int64_t{0}, classes - 1}) {
      Values logits(classes, -INFINITY);
      logits[0] = logits[1] = logits.back() = -18;
      logits[label] = 0;
      const Tensor x = make({1, classes}, logits);
      const Tensor labels = full({1}, double(label), {DType::Int64, device});
      CHECK(near_relative(index_select(log_softmax(x, 1), 1, labels), {-rest}, 1e-5));
      CHECK(near_relative(logsumexp(x, {1}), {rest}, 1e-5));
      CHECK(near_relative(cross_entropy(x, one_hot(labels, classes, DType::Float32)), {rest}, 1e-5));
      const Pass pass =
          forward_backward([&](const Tensor& t) { return cross_entropy(t, labels); }, x, make({}, {1}));
      CHECK(near_relative(pass.y, {rest}, 1e-5));
      CHECK(near_relative(index_select(pass.dx, 1, labels), {-rest}, 1e-5));
    }
  }
  const Tensor tails = make.vector({-30, -18});
  const Values small{std::exp(-30), std::exp(-18)};
  CHECK(near_relative(softplus(tails), small, 1e-5));
  CHECK(near_relative(mish(tails) / tails, small, 1e-5));
  CHECK(near_relative(binary_cross_entropy_with_logits(-tails, ones_like(tails), {Reduction::None}), small,
                      1e-5));
}

DEVICE_TEST("label smoothing keeps its digits, whichever logits are huge or masked") {
  const Maker make{device, DType::Float32};
  for (const int64_t classes : {3, 50, 5000}) {
    for (const double masked : {-1e9, double{-FLT_MAX}, double{-INFINITY}}) {
      for (const double offset : {0.0, 0x1p20}) {
        // The label's class has no weight, the last has the logit 1 and the others 0.
        Values logits(classes, offset), weights(classes, 1);
        logits.back() += 1;
        logits[1] = masked;
        weights[1] = 0;
        const auto others = static_cast<double>(classes - 2);
        const double expected = 0.1 / (others + 2) * ((others + 1) * std::log(others + M_E) - 1);
        CrossEntropyOptions options{Reduction::Sum, 0.1};
        options.weight = make.vector(weights);
        INFO(classes, " classes, ", masked, ", offset ", offset);
        CHECK(near_relative(
            cross_entropy(make({1, classes}, logits), ones({1}, {DType::Int64, device}), options), {expected},
            1e-5));
      }
    }
  }
  // The gaps overflow float32 when added up, but their shares do not.
  CHECK(near_relative(cross_entropy(make({1, 3}, {0, -FLT_MAX, -FLT_MAX}), zeros({1}, {DType::Int64, device}),
                                    {.label_smoothing = 0.3}),
                      {0.2 * FLT_MAX}));
}

DEVICE_TEST("ReLU passes its gradient at NaN, fused or not") {
  const std::vector<Elementwise> paths{relu,
                                       relu6,
                                       [](const Tensor& x) { return relu_(x.clone()); },
                                       [](const Tensor& x) { return relu(neutral_norm(x)); },
                                       [](const Tensor& x) { return relu6(neutral_norm(x)); },
                                       [](const Tensor& x) { return relu(neutral_norm(x) + zeros_like(x)); }};
  for (const DType dtype : kFloatTypes) {
    for (const int64_t channels : {1, 16}) {
      const Tensor x = repeat(Maker{device, dtype}.column({NAN, -1, 1, 0}), {1, channels});
      const Tensor dx = repeat(Maker{device, dtype}.column({2, 0, 2, 0}), {1, channels});
      for (const Elementwise& path : paths) CHECK(same(forward_backward(path, x, ones_like(x) * 2).dx, dx));
    }
  }
}

DEVICE_TEST("gated activations have their limits at both ends, fused or not") {
  for (const GatedCase& gated : gated_cases()) {
    for (const DType dtype : kFloatTypes) {
      INFO(std::string(gated.name), " ", dtype);
      const double top = dtype == DType::Float16 ? 0x1p15 : dtype == DType::Float64 ? 0x1p1023 : 0x1p127;
      Values x{-INFINITY, -top, INFINITY, top, NAN};
      Values y{0, 0, INFINITY, top, NAN};
      Values slopes{0, 0, 1, 1, NAN};
      for (const double z : {-100.0, -12.0, -2.5, -0.5, 0.0, 0.75, 4.0, 22.0, 96.0}) {
        x.push_back(z);
        y.push_back(z * gated.gate(z));
        slopes.push_back(gated.gate(z) + z * (gated.gate(z + 1e-6) - gated.gate(z - 1e-6)) / 2e-6);
      }
      for (const bool fused : {false, true}) {
        const Launches own_kernel("Unary");
        const Tensor input = Maker{device, dtype}.column(x);
        const Pass pass =
            with_ones([&](const Tensor& t) { return gated.op(fused ? neutral_norm(t) : t); }, input);
        CHECK(near(pass.y, y, rounding_of(dtype)));
        CHECK(near(pass.dx, slopes, std::max(rounding_of(dtype), 1e-8)));
        CHECK((own_kernel() == 0) == (fused && fusion_enabled()));
      }
    }
  }
}

DEVICE_TEST("ReLU6 and the hard sigmoid have no gradient at their kinks, fused or not") {
  const Tensor x =
      repeat(Maker{device, DType::Float32}.column({-3, 0, 2, 3, 5.9999995, 6, INFINITY}), {1, 8});
  for (const bool fused : {false, true}) {
    const auto slopes = [&](const Elementwise& f) {
      return mean(with_ones([&](const Tensor& t) { return f(fused ? neutral_norm(t) : t); }, x).dx, {1});
    };
    CHECK(near(slopes(relu6), {0, 0, 1, 1, 1, 0, 0}));
    CHECK(near(slopes(hardsigmoid) * 6, {0, 1, 1, 0, 0, 0, 0}));
    CHECK(near(slopes([](const Tensor& t) { return clamp(t, 0, 6); }), {0, 1, 1, 1, 1, 1, 0}));
  }
}

DEVICE_TEST("no weight of 0 and no difference turns an infinity into NaN") {
  const Maker make{device, DType::Float32};
  const Tensor from = make.vector({-INFINITY, INFINITY, 1, 3e38});
  const Tensor to = make.vector({-INFINITY, 2, INFINITY, -3e38});
  CHECK(same(from.clone().lerp_(to, 0), from));
  CHECK(same(from.clone().add_(to, 0), from));
  CHECK(same(from.clone().lerp_(to, 1), to));
  CHECK(near(from.clone().lerp_(to, 0.5), {-INFINITY, INFINITY, INFINITY, 0}));

  const Tensor rows = make({3, 2}, {-INFINITY, -INFINITY, 1, -INFINITY, INFINITY, 1});
  const Pass pass =
      forward_backward([](const Tensor& x) { return logsumexp(x, {1}); }, rows, make.vector({1, 1, 1}));
  CHECK(near(pass.y, {-INFINITY, 1, INFINITY}));
  CHECK(near(pass.dx, {0, 0, 1, 0, 1, 0}));
  CHECK(near(kl_div(make.vector({-INFINITY, 0}), make.vector({0, 1})), {0}));

  const Pass power = with_ones(
      [&](const Tensor& x) {
        return pow(make.vector({0, 0, INFINITY}), x);
      },
      make.vector({0, 2, -1}));
  CHECK(near(power.dx, {0, 0, 0}));
  CHECK(near(with_ones([](const Tensor& x) { return pow(x, zeros_like(x)); }, make.vector({0})).dx, {0}));
}

DEVICE_TEST("losses on logits are right at 0 and at both infinities") {
  const Maker make{device, DType::Float32};
  const Tensor z = make.vector({0, 0, INFINITY, -INFINITY, INFINITY, -INFINITY});
  const Tensor t = make.vector({1, 0, 1, 0, 0, 1});
  const double ln2 = std::log(2);
  const Pass plain = with_ones(
      [&](const Tensor& x) { return binary_cross_entropy_with_logits(x, t, {Reduction::None}); }, z);
  CHECK(near(plain.y, {ln2, ln2, 0, 0, INFINITY, INFINITY}));
  CHECK(near(plain.dx, {-0.5, 0.5, 0, 0, 1, -1}));
  CHECK(near(binary_cross_entropy_with_logits(z, t, {.weight = z * 0 > 1}), {0}));
  const Pass focal =
      with_ones([&](const Tensor& x) { return sigmoid_focal_loss(x, t, {.alpha = -1, .gamma = 0.5}); }, z);
  CHECK(near(focal.y.rows(2, 4), {0, 0, INFINITY, INFINITY}));
  CHECK(near(focal.dx.rows(2, 4), {0, 0, 1, -1}));
}

DEVICE_TEST("var and stddev keep a small spread beside a large mean, at any scale") {
  const Maker make{device, DType::Float32};
  CHECK(near_relative(var(make.vector({0x1p24 - 1, 0x1p24 - 2})), {0.5}));
  for (const double scale : {1e-30, 1e30})
    CHECK(near_relative(stddev(make.vector({scale, 2 * scale, 3 * scale})), {scale}));
  const Pass flat =
      forward_backward([](const Tensor& x) { return stddev(x); }, make.vector({3, 3}), make({}, {1}));
  CHECK(near(concat({flatten(flat.y), flat.dx}), {0, 0, 0}));
  CHECK(near(stddev(make.vector({3})), {NAN}));
}
