#include <ballast/autograd/detail/bias.h>
#include <ballast/autograd/detail/elementwise.h>
#include <ballast/autograd/detail/weight_copies.h>
#include <ballast/autograd/matmul.h>
#include <ballast/autograd/shapes.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/backend/matmul.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/runtime/deferred.h>
#include <ballast/core/runtime/op_observer.h>

#include <algorithm>

namespace ballast {

using namespace detail;

namespace {

Shape leading(const Tensor& x, int dropped) { return Shape({x.shape().begin(), x.shape().end() - dropped}); }

// A product takes its matrices at equal distances, so an operand that repeats along only some axes is copied.
Tensor repeated_for_batches(const Tensor& x, Shape result) {
  std::copy(x.shape().end() - 2, x.shape().end(), result.end() - 2);
  return expand(x.detach(), result);
}

Tensor multiply(const char* op, const Tensor& a, bool transpose_a, const Tensor& b, bool transpose_b) {
  const int64_t m = a.size(transpose_a ? -1 : -2);
  const int64_t k = a.size(transpose_a ? -2 : -1);
  const int64_t n = b.size(transpose_b ? -2 : -1);
  const auto broadcasts = [](int64_t left, int64_t right) {
    return left == right || left == 1 || right == 1;
  };
  const auto a_axes = a.shape().rbegin() + 2;
  expect(k == b.size(transpose_b ? -1 : -2) && std::equal(a_axes, a_axes + std::min(a.rank(), b.rank()) - 2,
                                                          b.shape().rbegin() + 2, broadcasts),
         op, "expected shapes that multiply, got ", a.shape(), transpose_a ? " transposed" : "", " and ",
         b.shape(), transpose_b ? " transposed" : "");
  Shape shape = broadcast_shapes(op, leading(a, 2), leading(b, 2));
  const int64_t batches = shape.numel();
  expect(std::max({m, n, k, batches}) <= INT32_MAX, op, "expected sizes below 2^31, got ", a.shape(), " and ",
         b.shape());
  shape.insert(shape.end(), {m, n});
  for (const Tensor& operand : {a, b}) settle(operand);  // first, since that may give up memory
  Tensor c = empty(shape, a.options());
  if (c.numel() == 0 || k == 0) return c.fill_(0);
  const auto matrices = [&](const Tensor& x, bool transposed) {
    const int64_t area = x.size(-1) * x.size(-2);
    if (x.numel() == area) return Matrices{x, x.size(-1), transposed, 0};
    return Matrices{x.numel() == batches * area ? x : repeated_for_batches(x, shape), x.size(-1), transposed,
                    area};
  };
  backend<MatmulBackend>(a.device())
      .multiply({m, n, k, matrices(a, transpose_a), matrices(b, transpose_b), matrices(c, false), batches});
  return c;
}

Tensor product(const char* op, const Tensor& left, const Tensor& right, MatmulOptions options) {
  const Tensor a = left.to(Layout::ChannelsFirst);
  const Tensor b = right.to(Layout::ChannelsFirst);
  const bool ta = options.transpose_a;
  const bool tb = options.transpose_b;
  return record(
      op, {a, b}, multiply(op, a, ta, b, tb), {needs_grad(b) ? a : Tensor(), needs_grad(a) ? b : Tensor()},
      [=, a_shape = a.shape(), b_shape = b.shape()](const Backward& c) {
        const Tensor& dy = c.grad();
        Tensors gradients(2);
        if (c.needs(0)) {
          gradients[0] =
              sum_to(ta ? multiply(op, c.saved(1), tb, dy, true) : multiply(op, dy, false, c.saved(1), !tb),
                     a_shape);
        }
        if (c.needs(1)) {
          gradients[1] =
              sum_to(tb ? multiply(op, dy, true, c.saved(0), ta) : multiply(op, c.saved(0), !ta, dy, false),
                     b_shape);
        }
        return gradients;
      });
}

Tensor in_type(const Tensor& weight, DType dtype) {
  if (weight.dtype() == dtype) return weight;
  expect_tensor("to", "the weight", weight);
  return record("to", {weight}, weight_as(weight, {dtype, weight.device()}), {},
                [original = weight.dtype()](const Backward& c) { return Tensors{c.grad().to(original)}; });
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  if (observed())
    return observe("matmul", {a, b},
                   {{"transpose_a", options.transpose_a}, {"transpose_b", options.transpose_b}},
                   [&] { return matmul(a, b, options); });
  check_operands("matmul", a, b);
  expect(a.rank() >= 2 && b.rank() >= 2, "matmul", "expected matrices, got shapes ", a.shape(), " and ",
         b.shape());
  return product("matmul", a, b, options);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  if (observed()) return observe("linear", {x, weight, bias}, {}, [&] { return linear(x, weight, bias); });
  expect_floating("linear", "input", x);
  expect_parameter("linear", "the weight", weight, x);
  expect(weight.rank() == 2 && x.rank() >= 1 && x.size(-1) == weight.size(1), "linear",
         "expected an input [..., in] and a weight [out, in], got ", x.shape(), " and ", weight.shape());
  check_bias("linear", bias, weight.size(0), x);
  Shape shape = leading(x, 1);
  const Tensor y = product("linear", x.reshape({shape.numel(), x.size(-1)}), in_type(weight, x.dtype()),
                           {.transpose_b = true});
  shape.push_back(weight.size(0));
  return add_bias("linear", y, bias).reshape(shape);
}

}  // namespace ballast
