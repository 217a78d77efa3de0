// The ops that take an index.
#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/detail/axes.h>
#include <ballast/autograd/detail/labels.h>
#include <ballast/autograd/detail/tape_state.h>
#include <ballast/autograd/detail/try_launch.h>
#include <ballast/autograd/indexing.h>
#include <ballast/autograd/shapes.h>
#include <ballast/core/ops/gather.h>
#include <ballast/core/runtime/faults.h>
#include <ballast/core/runtime/op_observer.h>
#include <ballast/core/runtime/tensor_impl.h>

#include <algorithm>

namespace ballast {

using namespace detail;

namespace {

void expect_index(const char* op, const Tensor& x, int axis, const Tensor& index) {
  expect_tensor(op, "the index", index);
  bool fits = !is_floating(index.dtype()) && index.device() == x.device() && index.rank() == x.rank();
  for (int other = 0; fits && other < x.rank(); ++other)
    fits = other == axis || index.size(other) <= x.size(other);
  expect(fits, op, "expected an integer index that fits ", describe(x), " but for axis ", axis, ", got ",
         describe(index));
}

// An index of one axis, as int64.
Tensor checked_list(const char* op, const Tensor& x, int axis, const Tensor& index) {
  expect_tensor(op, "the index", index);
  expect(!is_floating(index.dtype()) && index.device() == x.device() && index.rank() <= 1, op,
         "expected an integer index of one axis on ", x.device(), ", got ", describe(index));
  Tensor list = index.to(DType::Int64).reshape({index.numel()});
  check_indices(op, "indices", list, x.size(axis));
  return list;
}

// `list` along the axis, repeated to the shape of `like` and in its layout.
Tensor spread_over(const Tensor& list, int axis, const Tensor& like) {
  return expand(along_axis(list, axis, like.rank()).to(like.layout()), like.shape());
}

// The part of `x` that starts at 0 and has this shape.
Tensor corner(Tensor x, const Shape& shape) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] < x.size(axis)) x = slice(x, axis, 0, shape[axis]);
  }
  return x;
}

// Zeros of this shape, with each value added at its position. Floating-point sums keep the type of the
// values.
Tensor scattered(const Shape& shape, const Tensor& values, const Tensor& positions, int axis) {
  const bool floating = is_floating(values.dtype());
  if (floating) {
    Tensor sums = empty(shape, values.options());
    if (try_launch(values.device(), ScatterInParallel{sums, values, positions, axis})) return sums;
  }
  const Tensor total =
      zeros(shape, {floating ? wide_type(values.dtype()) : DType::Int64, values.device(), values.layout()});
  launch(values.device(), ScatterAdd{total, floating ? values : values.to(DType::Int64), positions, axis});
  return total.to(values.dtype());
}

// A few picks go straight into the gradient that is there, without a pass over all of it. On a CPU any number
// do.
Tensors picks_backward(const Backward& c, const Shape& shape, const Tensor& positions, int axis) {
  const Tensor& dy = c.grad();
  const Tensor& partial = TapeState::partial_gradient(c, 0);
  if (!partial.defined() ||
      partial.options() != TensorOptions{wide_type(dy.dtype()), dy.device(), dy.layout()} ||
      (dy.size(axis) > 32 && dy.device() == Device::CUDA && dy.dtype() != DType::Float64))
    return {scattered(shape, dy, positions, axis)};
  launch(dy.device(), ScatterAdd{partial, dy, positions, axis});
  return {Tensor()};
}

Tensor slices_at(const Tensor& x, int axis, const Tensor& list) {
  Shape shape = x.shape();
  shape[axis] = list.numel();
  Tensor y = empty(shape, x.options());
  launch(x.device(), SelectSlices{y, x, list, axis});
  return y;
}

// x plus `values` at the int64 positions, which have their shape.
Tensor added_at(const char* op, const Tensor& x, int axis, const Tensor& positions, const Tensor& values) {
  const TensorOptions wide{is_floating(x.dtype()) ? wide_type(x.dtype()) : x.dtype(), x.device(), x.layout()};
  Shape shape = values.shape();
  shape[axis] = x.size(axis);
  Tensor sums = scattered(shape, values.detach().to(wide), positions.to(x.layout()), axis);
  for (int other = 0; other < x.rank(); ++other) {
    Shape rest = sums.shape();
    rest[other] = x.size(other) - sums.size(other);
    if (rest[other] > 0) sums = concat({sums, zeros(rest, wide)}, other);
  }
  const Tensor y = (x.detach().to(wide) + sums).to(x.dtype());
  return record(op, {x, values}, y, {needs_grad(values) ? positions : Tensor()}, [axis](const Backward& c) {
    return Tensors{c.grad(), c.needs(1) ? gather(c.grad(), axis, c.saved(0)) : Tensor()};
  });
}

}  // namespace

void detail::check_indices(const char* op, const char* role, const Tensor& indices, int64_t limit) {
  if (observed()) return;
  if (indices.device() == Device::CUDA) {
    gather(zeros({limit}, {DType::UInt8, Device::CUDA}), 0, alias(indices, {indices.numel()}));
    return;
  }
  for (const int64_t index : std::span(read<int64_t>(indices), indices.numel()))
    expect(index >= 0 && index < limit, op, "expected ", role, " in [0, ", limit, "), got ", index);
}

Tensor gather(const Tensor& x, int axis, const Tensor& index) {
  if (observed())
    return observe("gather", {x, index}, {{"axis", axis}}, [&] { return gather(x, axis, index); });
  axis = input_axis("gather", x, axis);
  expect_index("gather", x, axis, index);
  Shape shape = index.shape();
  shape[axis] = x.size(axis);
  const Tensor source = corner(x, shape);
  const Tensor positions = index.to({DType::Int64, x.device(), x.layout()});
  const Tensor y = empty(index.shape(), x.options());
  launch(x.device(), Gather{y, source, positions, axis});
  report_host_faults(x.device());
  return record("gather", {source}, y, {positions},
                [axis, shape](const Backward& c) { return picks_backward(c, shape, c.saved(0), axis); });
}

Tensor index_select(const Tensor& x, int axis, const Tensor& index) {
  constexpr const char* kOp = "index_select";
  if (observed())
    return observe(kOp, {x, index}, {{"axis", axis}}, [&] { return index_select(x, axis, index); });
  axis = input_axis(kOp, x, axis);
  const Tensor list = checked_list(kOp, x, axis, index);
  return record(kOp, {x}, slices_at(x, axis, list), {list}, [axis, shape = x.shape()](const Backward& c) {
    return picks_backward(c, shape, spread_over(c.saved(0), axis, c.grad()), axis);
  });
}

Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  constexpr const char* kOp = "scatter_add";
  if (observed())
    return observe(kOp, {x, index, source}, {{"axis", axis}},
                   [&] { return scatter_add(x, axis, index, source); });
  axis = input_axis(kOp, x, axis);
  expect_tensor(kOp, "the source", source);
  expect_index(kOp, x, axis, index);
  expect_matches(kOp, "the source", source, source.shape(), x.dtype(), x.device());
  expect(source.rank() == index.rank() &&
             std::ranges::equal(source.shape(), index.shape(), std::greater_equal()),
         kOp, "expected a source at least as large as the index ", index.shape(), ", got ", source.shape());
  const Tensor positions = index.to(DType::Int64);
  check_indices(kOp, "indices", positions, x.size(axis));
  return added_at(kOp, x, axis, positions, corner(source, index.shape()));
}

Tensor index_add(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  constexpr const char* kOp = "index_add";
  if (observed())
    return observe(kOp, {x, index, source}, {{"axis", axis}},
                   [&] { return index_add(x, axis, index, source); });
  axis = input_axis(kOp, x, axis);
  const Tensor list = checked_list(kOp, x, axis, index);
  Shape shape = x.shape();
  shape[axis] = list.numel();
  expect_matches(kOp, "the source", source, shape, x.dtype(), x.device());
  return added_at(kOp, x, axis, spread_over(list, axis, source), source);
}

Tensor flip(const Tensor& x, const std::vector<int>& axes) {
  if (observed()) return observe("flip", {x}, {{"axes", axes}}, [&] { return flip(x, axes); });
  expect_tensor("flip", "the input", x);
  const std::vector<bool> marked = mark_axes("flip", axes, x.shape());
  if (axes.empty()) return x.clone();
  Tensor y = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (marked[axis])
      y = slices_at(y, axis, x.size(axis) - 1 - arange(x.size(axis), {DType::Int64, x.device()}));
  }
  return record("flip", {x}, y, {}, [axes](const Backward& c) { return Tensors{flip(c.grad(), axes)}; });
}

}  // namespace ballast
