// Integers and masks: exact over all of int64.
#include <algorithm>
#include <numeric>

#include "support.h"

namespace {

using Wholes = std::vector<int64_t>;

constexpr int64_t kOdd = (int64_t{1} << 53) + 1;  // the first that a double rounds

Tensor wholes(const Wholes& values, Device device, DType dtype = DType::Int64) {
  return from_values({std::ssize(values)}, values, {dtype, device});
}

bool has_wholes(const Tensor& x, const Wholes& values, DType dtype = DType::Int64) {
  return x.dtype() == dtype && x.to_vector<int64_t>() == values;
}

bool has_mask(const Tensor& x, const Wholes& values) { return has_wholes(x, values, DType::UInt8); }

}  // namespace

DEVICE_TEST("a conversion to an integer type truncates, saturates, and takes NaN as 0") {
  for (const DType dtype : kWideTypes) {
    const Tensor x =
        Maker{device, dtype}.vector({-INFINITY, -0x1p63, -1.5, NAN, 254.5, 0x1p31, 0x1p63, INFINITY});
    CHECK(has_wholes(x.to(DType::Int64),
                     {INT64_MIN, INT64_MIN, -1, 0, 254, int64_t{1} << 31, INT64_MAX, INT64_MAX}));
    CHECK(has_wholes(x.to(DType::Int32), {INT32_MIN, INT32_MIN, -1, 0, 254, INT32_MAX, INT32_MAX, INT32_MAX},
                     DType::Int32));
    CHECK(has_mask(x.to(DType::UInt8), {0, 0, 0, 0, 254, 255, 255, 255}));
  }
  CHECK(has_wholes(Maker{device}.vector({0x1p63 - 1024}).to(DType::Int64), {INT64_MAX - 1023}));
}

TEST_CASE("from_values takes floats, integers and bools, and item_as reads them back") {
  CHECK(has_wholes(from_values<int64_t>({2}, {kOdd, INT64_MIN}), {kOdd, INT64_MIN}));
  CHECK(has_wholes(from_values({2}, std::vector<int>{-1, 7}), {-1, 7}));
  CHECK(has_mask(from_values({2}, std::vector<bool>{true, false}), {1, 0}));
  CHECK(has_mask(from_values({1}, std::vector<uint8_t>{200}), {200}));
  const Tensor floats = from_values({2}, std::vector<float>{0.1F, 3});
  CHECK((floats.dtype() == DType::Float32 && floats.to_vector<float>() == std::vector<float>{0.1F, 3}));
  CHECK(near(from_values({1}, std::vector<int>{3}, {DType::Float16}), {3}));
  CHECK(from_values<int64_t>({}, {INT64_MAX}).item_as<int64_t>() == INT64_MAX);
  CHECK_ERROR(from_values({1}, std::vector<int>{256}, {DType::UInt8}), "from_values", "uint8", "256");
  CHECK_ERROR(from_values({3}, std::vector<float>{1}), "from_values", "3 values", "got 1");
  CHECK_ERROR(floats.item_as<float>(), "item", "[2]");
}

DEVICE_TEST("integer arithmetic is exact, and wraps around") {
  const Tensor x = wholes({kOdd, -7, INT64_MAX, INT64_MIN}, device);
  CHECK(has_wholes(x + 1, {kOdd + 1, -6, INT64_MIN, INT64_MIN + 1}));
  CHECK(has_wholes(kOdd - x.rows(0, 2), {0, kOdd + 7}));
  CHECK(has_wholes(3 * x.rows(0, 2) - x.rows(0, 2) * 2.0, {kOdd, -7}));
  CHECK(has_wholes(-x, {-kOdd, 7, -INT64_MAX, INT64_MIN}));
  CHECK(has_wholes(abs(x), {kOdd, 7, INT64_MAX, INT64_MIN}));
  CHECK(has_wholes(sign(x), {1, -1, 1, -1}));
  CHECK(has_wholes(clamp(x, 0, INFINITY), {kOdd, 0, INT64_MAX, 0}));
  CHECK(has_wholes(floor_divide(x, 2), {kOdd / 2, -4, INT64_MAX / 2, INT64_MIN / 2}));
  CHECK(has_wholes(floor_divide(x, -1), {-kOdd, 7, -INT64_MAX, INT64_MIN}));
  CHECK(has_wholes(x % -2, {-1, -1, -1, 0}));
  CHECK(has_wholes(pow(wholes({3, -1}, device), 39), {4052555153018976267, -1}));
  CHECK(has_wholes(where(x > 0, x, kOdd), {kOdd, kOdd, INT64_MAX, kOdd}));
  CHECK(has_wholes(wholes({255, 0}, device, DType::UInt8) + 1, {0, 1}, DType::UInt8));

  CHECK_ERROR(x * 0.5, "multiply", "whole number", "0.5");
  CHECK_ERROR(x / 2, "divide", "int64", "floor_divide");
  CHECK_ERROR(x + x.to(DType::Int32), "add", "int64", "int32");
  CHECK_ERROR(mean(x), "mean", "floating-point");
  CHECK_ERROR(where(x > 0, x.to(DType::UInt8), 300), "where", "uint8", "300");
  CHECK_ERROR((x % 0, synchronize(device)), "remainder", "other than 0");
}

DEVICE_TEST("integers compare exactly, with each other and with float64") {
  const Tensor x = wholes({kOdd - 1, kOdd, INT64_MAX, INT64_MIN, -1}, device);
  CHECK(has_mask(eq(x, kOdd), {0, 1, 0, 0, 0}));
  CHECK(has_mask(x < kOdd, {1, 0, 0, 1, 1}));
  CHECK(has_mask(x > x - 1, {1, 1, 1, 0, 1}));
  CHECK(has_mask(x < 0x1p63, {1, 1, 1, 1, 1}));
  CHECK(has_mask(x < UINT64_MAX, {1, 1, 1, 1, 1}));
  CHECK(has_mask(x >= -0.5, {1, 1, 1, 0, 0}));
  CHECK(has_mask(ne(x, NAN), {1, 1, 1, 1, 1}));
  CHECK(has_mask(eq(x, x.to(DType::Float64)), {1, 0, 0, 1, 1}));
  CHECK(has_mask(x.to(DType::Float64) > x, {0, 0, 1, 0, 0}));
  CHECK(has_mask(wholes({255}, device, DType::UInt8) > wholes({-1}, device, DType::Int32), {1}));
  CHECK(has_mask(wholes({44}, device, DType::UInt8) < 300, {1}));
}

DEVICE_TEST("masks have logic, and integers have exact reductions") {
  const Tensor a = wholes({0, 0, 1, 1}, device, DType::UInt8);
  const Tensor b = wholes({0, 1, 0, 1}, device, DType::UInt8);
  CHECK(has_mask(a & ~b, {0, 0, 1, 0}));
  CHECK(has_mask(a | b, {0, 1, 1, 1}));
  CHECK(has_mask(a ^ b, {0, 1, 1, 0}));
  CHECK(has_mask(logical_and(a * 2, b.to(DType::Float32)), {0, 0, 0, 1}));
  CHECK(has_wholes(~wholes({0, kOdd}, device), {-1, -kOdd - 1}));
  CHECK_ERROR(a.to(DType::Float32) & b, "bitwise_and", "float32");

  CHECK(has_wholes(sum(ones({3, 20000}, {DType::UInt8, device})), {60000}));
  const Tensor x = wholes({kOdd - 1, kOdd, -kOdd, 1}, device);
  CHECK(has_wholes(cumsum(x, 0), {kOdd - 1, 2 * kOdd - 1, kOdd - 1, kOdd}));
  CHECK(has_wholes(concat({sum(x, {0}, true), max(x, {0}, true), min(x, {0}, true)}), {kOdd, kOdd, -kOdd}));
  CHECK(has_wholes(stack({argmax(x, 0), argmin(x, 0)}), {1, 2}));
  CHECK(has_wholes(index_add(x, 0, wholes({3, 3}, device), x.rows(0, 2)), {kOdd - 1, kOdd, -kOdd, 2 * kOdd}));

  const Tensor none = zeros({2, 0}, {DType::Int32, device});
  CHECK(has_wholes(sum(none, {1}), {0, 0}));
  CHECK(has_mask(stack({any(none), all(none), any(a), all(a)}), {0, 1, 1, 0}));
  CHECK_ERROR(max(none), "max", "axis 1");
}

DEVICE_TEST("sort, topk and cumsum agree with the standard library's, at any length") {
  for (const int64_t length : {0, 1, 7, 9, 65, 129, 1000, 16385}) {
    CAPTURE(length);
    const Tensor x =
        randint(-length / 4 - 1, length / 4 + 1, {length}, {DType::Int64, device}) + kOdd / 16384;
    const Wholes values = x.to_vector<int64_t>();
    Wholes order(length), sums(length);
    std::partial_sum(values.begin(), values.end(), sums.begin());
    CHECK(has_wholes(cumsum(x, 0), sums));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return values[i]; });
    CHECK(has_wholes(argsort(x, 0, true), order));
    for (const int64_t k : {length / 3, std::min<int64_t>(length, 5)})
      CHECK(has_wholes(topk(-x, k, 0, false).indices, Wholes(order.begin(), order.begin() + k)));
  }
}
