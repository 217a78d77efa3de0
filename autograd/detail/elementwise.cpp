#include <ballast/autograd/detail/elementwise.h>
#include <ballast/autograd/detail/fusion/rules.h>
#include <ballast/autograd/detail/integers.h>
#include <ballast/autograd/reduce.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/ops/axis_sum.h>
#include <ballast/core/ops/copy.h>
#include <ballast/core/ops/unary.h>
#include <ballast/core/runtime/op_observer.h>
#include <ballast/core/runtime/tensor_impl.h>

namespace ballast::detail {
namespace {

// An operand for the result `y`. A large one in the other layout is transposed first, which costs less than
// reading it across its memory.
Strided operand_for(const Tensor& y, const Tensor& x) {
  constexpr int64_t kLarge = 1 << 20;
  const bool crosses =
      x.layout() != y.layout() && x.numel() >= kLarge && x.rank() == y.rank() && !layouts_coincide(x.shape());
  return broadcast(crosses ? x.detach().to(y.layout()) : x, y.shape());
}

// The table of formulas begins with that of the activations.
std::optional<ActivationKind> activation_of(Formula kind) {
  enum Row { BALLAST_ACTIVATIONS(BALLAST_FORMULA_NAME) kRows };
  return static_cast<int>(kind) < kRows ? std::optional(static_cast<ActivationKind>(kind)) : std::nullopt;
}

}  // namespace

Tensor unary(const char* op, const Tensor& x, const UnaryFunction& function, bool in_place) {
  if (observed())
    return observe("unary", {x}, {{"formula", function.kind}, {"a", function.a}, {"b", function.b}},
                   [&] { return unary(op, x, function, in_place); });
  if (Tensor y = is_integer(x) ? integer_unary(op, x, function) : Tensor(); y.defined()) return y;
  expect_floating(op, "input", x);
  in_place = in_place && !impl(x).storage->holds_leaf && !impl(x).storage->precious;
  if (in_place) expect_unsaved(op, x);
  if (const auto kind = activation_of(function.kind)) {
    if (Tensor fused = fuse_activation(op, x, {*kind, function.a, function.b}, {}, in_place); fused.defined())
      return fused;
  }
  Tensor y = in_place ? x : empty_like(x);
  launch(x.device(), Unary{y, x, function});
  if (in_place) y = overwritten(op, x);
  Tensor kept;
  with_formula(function.kind, [&](auto f) {
    if (f.kKeeps != formula::Keeps::Nothing) kept = f.kKeeps == formula::Keeps::Input ? x : y;
  });
  return record(op, {x}, y, {kept}, [function](const Backward& context) {
    const Tensor dx = context.grad_buffer();
    launch(dx.device(), UnaryBackward{dx, context.grad(), context.saved(0), function});
    return Tensors{dx};
  });
}

void check_operands(const char* op, const Tensor& a, const Tensor& b) {
  expect_floating(op, "left operand", a);
  expect_floating(op, "right operand", b);
  expect_matches(op, "the right operand", b, b.shape(), a.dtype(), a.device());
}

Tensor binary(const char* op, BinaryFormula formula, const Tensor& a, const Tensor& b, double constant) {
  if (observed())
    return observe("binary", {a, b}, {{"formula", formula}, {"constant", constant}},
                   [&] { return binary(op, formula, a, b, constant); });
  check_operands(op, a, b);
  const Shape shape = broadcast_shapes(op, a.shape(), b.shape());
  Tensor y = empty(shape, (a.numel() >= b.numel() ? a : b).options());
  launch(a.device(), Binary{formula, y, operand_for(y, a), operand_for(y, b), constant});
  return y;
}

Tensor weighted(const char* op, const Tensor& weight, const Tensor& x) {
  const auto product = [op](const Tensor& a, const Tensor& b) {
    return binary(op, BinaryFormula::Weighted, a, b);
  };
  return record(op, {weight, x}, product(weight, x),
                {needs_grad(x) ? weight : Tensor(), needs_grad(weight) ? x : Tensor()},
                [product, left = weight.shape(), right = x.shape()](const Backward& c) {
                  return Tensors{c.needs(0) ? sum_to(product(c.grad(), c.saved(1)), left) : Tensor(),
                                 c.needs(1) ? sum_to(product(c.saved(0), c.grad()), right) : Tensor()};
                });
}

Tensor sum_to(const Tensor& gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  if (gradient.numel() == shape.numel()) return gradient.reshape(shape);
  const int extra = gradient.rank() - shape.rank();
  std::vector<int> axes;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (axis < extra || shape[axis - extra] != gradient.size(axis)) axes.push_back(axis);
  }
  return sum(gradient, axes, true).reshape(shape);
}

bool scales_in_one_pass(const Tensor& dy, const Shape& x, const Shape& factor) {
  return sums_by_axis(dy) && x == dy.shape() && factor.numel() < dy.numel();
}

// The kernel takes the last run of axes in memory along which the factor repeats. Any others are summed
// after.
Tensors scale_gradients(const Tensor& dx, const Tensor& dy, const Tensor& kept, const Tensor& factor,
                        bool divide) {
  const Strided repeated = broadcast(factor, dy.shape());
  const std::vector<int> order = memory_order(dy.rank(), dy.layout());
  Shape vectors = dy.shape();
  AxisSplit split;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (repeated.strides[*axis] == 0 && split.outer == 1) {
      split.length *= std::exchange(vectors[*axis], 1);
    } else {
      (split.length == 1 ? split.inner : split.outer) *= vectors[*axis];
    }
  }
  const bool complete = vectors.numel() == factor.numel();
  const Shape steps = strides_of(vectors, dy.layout());
  bool in_order = true;
  for (const int axis : order) in_order &= vectors[axis] == 1 || repeated.strides[axis] == steps[axis];
  Tensor factors = factor;
  if (!in_order) {
    factors = empty(vectors, dy.options());
    launch(dy.device(), Copy{vectors, strided(factors), repeated});
  }
  const Tensor sums =
      empty(vectors, {complete ? dy.dtype() : wide_type(dy.dtype()), dy.device(), dy.layout()});
  launch(dy.device(), ScaleBackward{dx, sums, dy, kept.to(dy.layout()), factors, split, divide});
  return {dx, sum_to(sums, factor.shape()).to(dy.dtype())};
}

}  // namespace ballast::detail
