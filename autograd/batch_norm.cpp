#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/batch_norm.h>
#include <ballast/autograd/detail/bn_call.h>
#include <ballast/autograd/detail/elementwise.h>
#include <ballast/autograd/prelu.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/ops/unary.h>

#include <algorithm>
#include <cmath>

namespace ballast {

using namespace detail;

namespace {

constexpr const char* kBatchNorm = "batch_norm";

void check_fusion(const Fusion& fusion) {
  const bool leaky = fusion.activation == Activation::LeakyReLU;
  expect(!fusion.slopes.defined() || (leaky && !fusion.slope), kBatchNorm,
         "expected learned slopes only with LeakyReLU and no fixed slope");
  if (!fusion.slope) return;
  expect(leaky || fusion.activation == Activation::ELU, kBatchNorm,
         "expected a slope only with LeakyReLU or ELU, got ", *fusion.slope);
  expect(std::isfinite(*fusion.slope), kBatchNorm, "expected a finite slope, got ", *fusion.slope);
}

// An activation as an op of its own.
Tensor activate(const Tensor& t, const BnFunction& f) {
  const auto [kind, a, b] = f.activation;
  if (f.slopes.defined()) return prelu(t, f.slopes, b != 0 ? AtZero::Positive : AtZero::Negative);
  return unary(kBatchNorm, t, {formula_of(kind), a, b});
}

}  // namespace

BnFunction detail::bn_activation(Activation activation, std::optional<double> slope, const Tensor& slopes,
                                 AtZero at_zero) {
  const double positive = at_zero == AtZero::Positive ? 1 : 0;
  BnFunction function{.slopes = slopes};
  if (activation == Activation::ReLU)
    function.activation = {positive != 0 ? ActivationKind::LeakyRelu : ActivationKind::Relu, 0, positive};
  if (activation == Activation::LeakyReLU)
    function.activation = {ActivationKind::LeakyRelu, slope.value_or(0.01), positive};
  if (activation == Activation::ELU) function.activation = {ActivationKind::Elu, slope.value_or(1), positive};
  if (activation == Activation::SiLU) function.activation = {ActivationKind::Silu};
  return function;
}

BatchNormOptions BatchNormOptions::onnx(double momentum) {
  return {.momentum = 1 - momentum,
          .running_variance = RunningVariance::Biased,
          .single_value = SingleValue::Allow};
}

BatchNormOptions BatchNormOptions::caffe2(double momentum) {
  BatchNormOptions options = onnx(momentum);
  options.part_gradients = PartGradients::Shared;
  return options;
}

BatchNormOptions BatchNormOptions::tensorflow(double exponential_avg_factor) {
  return {.eps = 1e-4,
          .momentum = exponential_avg_factor,
          .single_value = SingleValue::Allow,
          .empty_batch = EmptyBatch::NaN};
}

Tensor batch_norm(const Tensor& x, const BatchNormTensors& tensors, bool training,
                  const BatchNormOptions& options, const Fusion& fusion) {
  Fusion rest = fusion;
  rest.side = {};
  return batch_norm(Tensors{x}, tensors, training, options, rest,
                    fusion.side.defined() ? Tensors{fusion.side} : Tensors())[0];
}

Tensors batch_norm(const Tensors& parts, const BatchNormTensors& tensors, bool training,
                   const BatchNormOptions& options, const Fusion& fusion, const Tensors& sides) {
  check_fusion(fusion);
  expect(!fusion.side.defined(), kBatchNorm,
         "expected the side inputs of parts in `sides`, got one in the Fusion");
  BnCall call{kBatchNorm,
              parts,
              sides,
              tensors,
              training,
              options,
              bn_activation(fusion.activation, fusion.slope, fusion.slopes, fusion.at_zero)};
  const bool relu = fusion.activation == Activation::ReLU && fusion.at_zero == AtZero::Negative;
  if (sides.empty() || relu || fusion.activation == Activation::Identity) return run_bn(call);
  // Backward could not work out any other activation's derivative without the side input.
  check_bn_call(call);
  const BnFunction activation = std::exchange(call.function, {});
  Tensors outputs = run_bn(call);
  for (Tensor& output : outputs) output = activate(output, activation);
  return outputs;
}

Tensor inverse_variance(const Tensor& variance, double eps) {
  expect_floating("inverse_variance", "variance", variance);
  expect_at_least("inverse_variance", "eps", eps, 0);
  return (1 / sqrt(variance.to(DType::Float64) + eps)).to(variance.dtype());
}

Tensor variance_from_inverse(const Tensor& inverse, double eps, std::optional<int64_t> count) {
  expect_floating("variance_from_inverse", "inverse", inverse);
  expect_at_least("variance_from_inverse", "eps", eps, 0);
  const auto values = static_cast<double>(count.value_or(1));
  expect_at_least("variance_from_inverse", "count", values, 0);
  const Tensor deviation = 1 / inverse.to(DType::Float64);
  return (clamp(deviation * deviation - eps, 0, INFINITY) * (values / std::max(values - 1, 1.0)))
      .to(inverse.dtype());
}

}  // namespace ballast
