#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/batch_norm_steps.h>
#include <ballast/autograd/detail/bn_call.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/repetition.h>
#include <ballast/core/detail/transfer.h>
#include <ballast/core/ops/batch_norm/apply.h>
#include <ballast/core/ops/batch_norm/backward_apply.h>
#include <ballast/core/ops/batch_norm/backward_sums.h>
#include <ballast/core/runtime/faults.h>
#include <ballast/core/runtime/op_observer.h>

#include <cmath>

namespace ballast {

using namespace detail;

namespace {

Tensor row(const Tensor& table, int64_t index) {
  return table.detach().rows(index, 1).reshape({table.size(1)});
}

void check_table(const char* op, const char* role, const Tensor& table, int64_t rows) {
  expect_tensor(op, role, table);
  expect(table.rank() == 2 && table.size(0) == rows && table.dtype() == DType::Float64, op, "expected ", role,
         " to be float64 [", rows, ", C], got ", describe(table));
}

void conclude(const Tensor& moments, const BnConclusion& conclusion) {
  launch(moments.device(),
         BnMerge{empty_like(moments), moments.detach().reshape({1, 3, moments.size(1)}), &conclusion});
}

// Checks the arguments that steps 2 to 4 share.
BnFunction function_for(const char* op, const Tensor& x, const Tensor& moments, const Tensor& weight,
                        const Tensor& bias, double eps) {
  check_bn_call({op, {x}, {}, {weight, bias}, true, {.eps = eps}, {}});
  expect_matches(op, "the moments", moments, {3, x.size(1)}, DType::Float64, x.device());
  const Tensor stats = empty({2, x.size(1)}, {wide_type(x.dtype()), x.device()});
  conclude(moments, {.stats = stats, .eps = eps});
  return {.stats = stats, .weight = weight, .bias = bias, .eps = eps};
}

BnBackward problem_for(const char* op, const Tensor& dy, const Tensor& x, const Tensor& moments,
                       const Tensor& weight, double eps) {
  const BnFunction function = function_for(op, x, moments, weight, {}, eps);
  expect_matches(op, "dy", dy, x.shape(), x.dtype(), x.device());
  return {function, dy.detach().to(x.layout()), x};
}

void check_stats(const char* op, const ChannelStats& stats) {
  expect_floating(op, "sums", stats.sums);
  expect(stats.sums.rank() == 1, op, "expected sums [C], got ", stats.sums.shape());
  expect_matches(op, "the squares", stats.squares, stats.sums.shape(), stats.sums.dtype(),
                 stats.sums.device());
  expect(stats.count >= 0 && stats.num_batches >= 1, op,
         "expected a count of 0 or more in 1 or more batches, got ", stats.count, " in ", stats.num_batches);
}

}  // namespace

Tensor batch_norm_moments(const Tensor& x) {
  if (observed()) return observe("batch_norm_moments", {x}, {}, [&] { return batch_norm_moments(x); });
  check_bn_input("batch_norm_moments", x);
  Tensor moments = empty({3, x.size(1)}, {DType::Float64, x.device()});
  launch(x.device(), BnMoments{moments, x});
  return moments;
}

Tensor merge_moments(const Tensors& parts) {
  if (observed()) return observe("merge_moments", parts, {}, [&] { return merge_moments(parts); });
  constexpr const char* kOp = "merge_moments";
  expect(!parts.empty(), kOp, "expected one part or more, got none");
  check_table(kOp, "the moments", parts[0], 3);
  for (const Tensor& part : parts)
    expect_matches(kOp, "each part", part, parts[0].shape(), DType::Float64, parts[0].device());
  Tensor moments = empty_like(parts[0]);
  launch(moments.device(), BnMerge{moments, stacked(parts)});
  return moments;
}

void update_running_moments(const Tensor& moments, const BatchNormTensors& tensors,
                            const BatchNormOptions& options) {
  constexpr const char* kOp = "update_running_moments";
  check_table(kOp, "the moments", moments, 3);
  expect_floating(kOp, "running_mean", tensors.running_mean);
  const Tensor stats =
      empty({2, moments.size(1)}, {wide_type(tensors.running_mean.dtype()), moments.device()});
  check_bn_call({kOp, {stats}, {}, tensors, true, options, {}});
  conclude(moments, bn_conclusion(kOp, tensors, options, stats, Repetition::updates_allowed()));
  report_host_faults(moments.device());
}

Tensor batch_norm_apply(const Tensor& x, const Tensor& moments, const Tensor& weight, const Tensor& bias,
                        double eps) {
  if (observed())
    return observe("batch_norm_apply", {x, moments, weight, bias}, {{"eps", eps}},
                   [&] { return batch_norm_apply(x, moments, weight, bias, eps); });
  const BnFunction function = function_for("batch_norm_apply", x, moments, weight, bias, eps);
  Tensor y = empty_like(x);
  launch(x.device(), BnApply{function, y, x});
  return y;
}

Tensor batch_norm_backward_sums(const Tensor& dy, const Tensor& x, const Tensor& moments, double eps) {
  BnBackward problem = problem_for("batch_norm_backward_sums", dy, x, moments, {}, eps);
  const Tensor sums = empty_like(moments);
  launch(x.device(), BnBackwardSums{{sums}, problem});
  return sums.rows(0, 2);
}

Tensor batch_norm_backward_apply(const Tensor& dy, const Tensor& x, const Tensor& moments, const Tensor& sums,
                                 const Tensor& weight, double eps) {
  constexpr const char* kOp = "batch_norm_backward_apply";
  BnBackward problem = problem_for(kOp, dy, x, moments, weight, eps);
  expect_matches(kOp, "the sums", sums, {2, x.size(1)}, DType::Float64, x.device());
  problem.dx = empty_like(x);
  launch(x.device(), BnBackwardApply{sums, moments, problem});
  return problem.dx;
}

ChannelStats channel_stats(const Tensor& x) {
  check_bn_input("channel_stats", x);
  const Tensor moments = batch_norm_moments(x);
  const Tensor sums = row(moments, 0) * row(moments, 1);
  return {sums, row(moments, 2) + sums * row(moments, 1), x.size(0) * x.shape().numel(2)};
}

ChannelStats operator+(const ChannelStats& a, const ChannelStats& b) {
  check_stats("ChannelStats", a);
  check_stats("ChannelStats", b);
  expect(a.sums.shape() == b.sums.shape(), "ChannelStats", "expected the same channels, got ", a.sums.shape(),
         " and ", b.sums.shape());
  const NoGrad paused;
  const auto add = [](const Tensor& x, const Tensor& y) {
    return x.to(DType::Float64) + y.to(DType::Float64);
  };
  return {add(a.sums, b.sums), add(a.squares, b.squares), a.count + b.count, a.num_batches + b.num_batches};
}

Tensor moments_from_stats(const ChannelStats& stats) {
  check_stats("moments_from_stats", stats);
  const NoGrad paused;
  const Tensor sums = stats.sums.to(DType::Float64);
  Tensor moments = zeros({3, sums.numel()}, sums.options());
  if (stats.count == 0) return moments;
  const auto count = static_cast<double>(stats.count);
  row(moments, 0).fill_(count);
  row(moments, 1).copy_(sums / count);
  row(moments, 2).copy_(clamp(stats.squares.to(DType::Float64) - sums * row(moments, 1), 0, INFINITY));
  return moments;
}

AffineGradients shared_gradients(const Tensor& sums, int64_t num_batches) {
  check_table("shared_gradients", "the sums", sums, 2);
  expect(num_batches >= 1, "shared_gradients", "expected 1 or more batches, got ", num_batches);
  const auto parts = static_cast<double>(num_batches);
  return {row(sums, 1) / parts, row(sums, 0) / parts};
}

}  // namespace ballast
