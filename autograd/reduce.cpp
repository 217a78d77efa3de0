#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/compare.h>
#include <ballast/autograd/detail/axes.h>
#include <ballast/autograd/detail/fusion/rules.h>
#include <ballast/autograd/detail/scan.h>
#include <ballast/autograd/reduce.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/ops/axis_sum.h>
#include <ballast/core/ops/copy.h>
#include <ballast/core/ops/extreme.h>
#include <ballast/core/ops/reduce.h>
#include <ballast/core/runtime/op_observer.h>
#include <ballast/core/runtime/tensor_impl.h>

#include <algorithm>
#include <cmath>

namespace ballast {

using namespace detail;

namespace {

// Axes that are neighbours in memory, and all reduced or all kept.
struct Run {
  int64_t size;
  bool reduced;
};

bool is_reduced(const Run& run) { return run.reduced; }

// Removes the last reduced run, and returns the memory around it.
AxisSplit take_last_run(std::vector<Run>& runs) {
  const auto last = std::find_if(runs.rbegin(), runs.rend(), is_reduced).base() - 1;
  AxisSplit split{.length = last->size};
  for (auto run = runs.begin(); run != runs.end(); ++run) {
    if (run != last) (run < last ? split.outer : split.inner) *= run->size;
  }
  runs.erase(last);
  return split;
}

// The sums, in memory order. Each pass removes one reduced run or two, and the usual patterns take one.
Tensor sum_runs(Tensor x, std::vector<Run> runs, double scale) {
  const DType dtype = x.dtype();
  const auto left = [&] { return std::any_of(runs.begin(), runs.end(), is_reduced); };
  if (!left()) runs.insert(runs.begin(), {1, true});
  while (left()) {
    Tensor sums;
    if (sums_by_axis(x)) {
      const AxisSplit split = take_last_run(runs);
      sums = empty({split.outer * split.inner}, {left() ? wide_type(dtype) : x.dtype(), x.device()});
      launch(x.device(), AxisSum{sums, x, split, std::exchange(scale, 1)});
    } else {
      ChannelGeometry geometry;
      if (runs.size() == 3 && runs[0].reduced && runs[2].reduced) {
        geometry = {runs[0].size, runs[1].size, runs[2].size};
        runs.clear();
      } else {
        geometry = ChannelGeometry::along(take_last_run(runs));
      }
      sums = empty({geometry.batches * geometry.channels}, {wide_type(dtype), x.device()});
      launch(x.device(), ChannelSum{sums, x, geometry, std::exchange(scale, 1)});
    }
    x = sums;
  }
  return x.to(dtype);
}

Shape without_axes(const Shape& shape, const std::vector<bool>& dropped) {
  Shape result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!dropped[axis]) result.push_back(shape[axis]);
  }
  return result;
}

// All of them if `axes` is null.
std::vector<bool> marked_axes(const char* op, const Tensor& x, const std::vector<int>* axes) {
  return axes != nullptr ? mark_axes(op, *axes, x.shape()) : std::vector<bool>(x.rank(), true);
}

OpAttributes reduction_attributes(const std::vector<int>* axes, bool keepdim) {
  return {
      {"axes", axes != nullptr ? *axes : std::vector<int>()}, {"all", axes == nullptr}, {"keepdim", keepdim}};
}

// The longest axis goes first, which keeps the int64 results in between small.
Tensor fold_axes(const Tensor& x, const std::vector<bool>& reduced, bool keepdim, ScanFold fold) {
  std::vector<int> axes;
  Shape kept = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (reduced[axis]) kept[axes.emplace_back(axis)] = 1;
  }
  std::ranges::sort(axes, std::greater(), [&](int axis) { return x.size(axis); });
  Tensor y = x.numel() == 0 ? zeros(kept, x.options()) : x;
  for (const int axis : axes) y = fold_integers(y, axis, fold);
  y = y.to(fold == ScanFold::Sum ? DType::Int64 : x.dtype());
  if (y.is(x)) y = x.clone();
  return keepdim ? y : y.reshape(without_axes(kept, reduced));
}

// Over the axes from `first` to `last`, which follow each other in memory, and stay with size 1.
Tensor extreme_along(const char* op, const Tensor& x, int first, int last, bool largest) {
  AxisSplit split{split_at(x, first).outer, 1, split_at(x, last).inner};
  Shape kept = x.shape();
  for (int axis = first; axis <= last; ++axis) split.length *= std::exchange(kept[axis], 1);
  const Tensor y = empty(kept, x.options());
  const Tensor positions = empty(kept, {DType::Int64, x.device(), x.layout()});
  launch(x.device(), Extreme{y, positions, x, split, largest});
  return record(op, {x}, y, {positions}, [split, shape = x.shape()](const Backward& c) {
    const Tensor dx = zeros(shape, c.grad().options());
    launch(dx.device(), ExtremeBackward{dx, c.grad(), c.saved(0), split});
    return Tensors{dx};
  });
}

// The last axes go first, so that of equal values the first in logical order wins.
Tensor extreme(const Tensor& x, const std::vector<int>* axes, bool keepdim, bool largest) {
  if (observed())
    return observe(largest ? "max" : "min", {x}, reduction_attributes(axes, keepdim),
                   [&] { return extreme(x, axes, keepdim, largest); });
  const char* op = largest ? "max" : "min";
  expect_tensor(op, "the input", x);
  const std::vector<bool> reduced = marked_axes(op, x, axes);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    expect(!reduced[axis] || x.size(axis) > 0, op, "expected values along axis ", axis, ", got shape ",
           x.shape());
  }
  if (!is_floating(x.dtype()))
    return fold_axes(x, reduced, keepdim, largest ? ScanFold::Maximum : ScanFold::Minimum);
  const int lowest_joined = x.layout() == Layout::ChannelsLast ? 2 : 0;
  Tensor y = x;
  for (int last = x.rank() - 1; last >= 0; --last) {
    if (!reduced[last]) continue;
    int first = last;
    while (first > lowest_joined && reduced[first - 1]) --first;
    y = extreme_along(op, y, first, last, largest);
    last = first;
  }
  if (y.is(x)) y = x.clone();
  return keepdim ? y : y.reshape(without_axes(y.shape(), reduced));
}

Tensor reduce(const char* op, const Tensor& x, const std::vector<int>* axes, bool keepdim, bool average) {
  if (observed())
    return observe(average ? "mean" : "sum", {x}, reduction_attributes(axes, keepdim),
                   [&] { return reduce(op, x, axes, keepdim, average); });
  average ? expect_floating(op, "input", x) : expect_tensor(op, "the input", x);
  const std::vector<bool> reduced = marked_axes(op, x, axes);
  if (!is_floating(x.dtype())) return fold_axes(x, reduced, keepdim, ScanFold::Sum);
  Shape kept = x.shape();
  std::vector<Run> runs;
  double count = 1;
  for (const int axis : memory_order(x.rank(), x.layout())) {
    if (reduced[axis]) count *= static_cast<double>(std::exchange(kept[axis], 1));
    if (x.size(axis) == 1) continue;
    if (runs.empty() || runs.back().reduced != reduced[axis]) runs.push_back({1, reduced[axis]});
    runs.back().size *= x.size(axis);
  }
  const double scale = average ? 1 / count : 1;
  Tensor sums = fuse_sum(x, kept, scale);
  if (!sums.defined()) sums = alias(sum_runs(x, runs, scale), kept, x.layout());
  if (average && count == 0) sums.fill_(NAN);
  const Tensor y = record(op, {x}, sums, {}, [scale, shape = x.shape()](const Backward& c) {
    const Tensor dy = scale == 1 ? c.grad() : c.grad() * scale;
    if (add_broadcast_to_partial(c, dy)) return Tensors(1);
    const Tensor dx = empty(shape, dy.options());
    launch(dx.device(), Copy{shape, strided(dx), broadcast(dy, shape)});
    return Tensors{dx};
  });
  return keepdim ? y : y.reshape(without_axes(kept, reduced));
}

Tensor extreme_position(const Tensor& x, int axis, bool keepdim, bool largest) {
  const char* op = largest ? "argmax" : "argmin";
  if (observed())
    return observe(op, {x}, {{"axis", axis}, {"keepdim", keepdim}},
                   [&] { return extreme_position(x, axis, keepdim, largest); });
  axis = input_axis(op, x, axis);
  expect(x.size(axis) > 0, op, "expected values along axis ", axis, ", got shape ", x.shape());
  if (!is_floating(x.dtype())) {
    const Tensor best = largest ? max(x, {axis}, true) : min(x, {axis}, true);
    return argmax(eq(x, best).to(DType::Float32), axis, keepdim);
  }
  Shape shape = x.shape();
  shape[axis] = 1;
  const Tensor positions = empty(shape, {DType::Int64, x.device(), x.layout()});
  launch(x.device(), Extreme{{}, positions, x, split_at(x, axis), largest});
  if (!keepdim) shape.erase(shape.begin() + axis);
  return positions.reshape(shape);
}

}  // namespace

Tensor sum(const Tensor& x) { return reduce("sum", x, nullptr, false, false); }

Tensor sum(const Tensor& x, const std::vector<int>& axes, bool keepdim) {
  return reduce("sum", x, &axes, keepdim, false);
}

Tensor mean(const Tensor& x) { return reduce("mean", x, nullptr, false, true); }

Tensor mean(const Tensor& x, const std::vector<int>& axes, bool keepdim) {
  return reduce("mean", x, &axes, keepdim, true);
}

Tensor max(const Tensor& x) { return extreme(x, nullptr, false, true); }
Tensor max(const Tensor& x, const std::vector<int>& axes, bool keepdim) {
  return extreme(x, &axes, keepdim, true);
}
Tensor min(const Tensor& x) { return extreme(x, nullptr, false, false); }
Tensor min(const Tensor& x, const std::vector<int>& axes, bool keepdim) {
  return extreme(x, &axes, keepdim, false);
}

Tensor argmax(const Tensor& x, int axis, bool keepdim) { return extreme_position(x, axis, keepdim, true); }
Tensor argmin(const Tensor& x, int axis, bool keepdim) { return extreme_position(x, axis, keepdim, false); }

}  // namespace ballast
