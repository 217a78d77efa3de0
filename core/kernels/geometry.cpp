#include <ballast/core/base/message.h>
#include <ballast/core/kernels/geometry.h>

#include <algorithm>
#include <numeric>

namespace ballast {

int64_t Shape::numel(int first) const {
  return std::accumulate(begin() + std::clamp(first, 0, rank()), end(), int64_t{1}, std::multiplies<>());
}

namespace detail {

std::vector<int> memory_order(int rank, Layout layout) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (layout == Layout::ChannelsLast && rank >= 3)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Shape strides_of(const Shape& shape, Layout layout) {
  const bool channels_last = layout == Layout::ChannelsLast && shape.rank() >= 3;
  Shape strides = shape;
  int64_t stride = channels_last ? shape[1] : 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const bool fastest = channels_last && axis == 1;
    strides[axis] = fastest ? 1 : stride;
    if (!fastest) stride *= shape[axis];
  }
  return strides;
}

bool layouts_coincide(const Shape& shape) { return shape.rank() < 3 || shape[1] == 1 || shape.numel(2) == 1; }

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  const Shape& shorter = a.rank() >= b.rank() ? b : a;
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    int64_t& size = result[axis + result.rank() - shorter.rank()];
    expect(size == shorter[axis] || size == 1 || shorter[axis] == 1, op,
           "expected shapes that broadcast, got ", a, " and ", b);
    if (size == 1) size = shorter[axis];
  }
  return result;
}

AxisSplit split_at(const Tensor& x, int axis) {
  AxisSplit split{.length = x.size(axis)};
  bool passed = false;
  for (const int other : memory_order(x.rank(), x.layout())) {
    if (other == axis) {
      passed = true;
    } else {
      (passed ? split.inner : split.outer) *= x.size(other);
    }
  }
  return split;
}

Strided broadcast(const Tensor& x, const Shape& shape) {
  Shape strides = x.strides();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), shape.rank() - x.rank(), 0);
  return {x, std::move(strides)};
}

}  // namespace detail
}  // namespace ballast
