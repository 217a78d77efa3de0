#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/compare.h>
#include <ballast/autograd/detail/elementwise.h>
#include <ballast/autograd/detail/integers.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/runtime/op_observer.h>

#include <cmath>

namespace ballast {

using namespace detail;

namespace {

IntegerFormula integer_formula(Relation relation) {
  using enum IntegerFormula;
  return relation == Relation::Above ? Above : relation == Relation::Equal ? Equal : AtLeast;
}

// A float64 with the sign of `whole - real`. The integer is its nearest float64 plus a small rest, and the
// difference of two near numbers is exact.
Tensor exact_gap(const Tensor& whole, const Tensor& real) {
  const Tensor x = whole.to(DType::Int64);
  constexpr double kLastBelow = 0x1p63 - 1024;  // 2^63 itself is no int64
  const Tensor near = clamp(x.to(DType::Float64), -INFINITY, kLastBelow).to(DType::Int64);
  expect_matches("compare", "an operand beside integers", real, real.shape(), DType::Float64, x.device());
  broadcast_shapes("compare", x.shape(), real.shape());
  return near.to(DType::Float64) - real.detach() + (x - near).to(DType::Float64);
}

Tensor compare(const Tensor& a, Relation relation, const Tensor& b) {
  if (observed())
    return observe("compare", {a, b}, {{"relation", relation}}, [&] { return compare(a, relation, b); });
  expect_tensor("compare", "each operand", a);
  expect_tensor("compare", "each operand", b);
  if (is_integer(a) && is_integer(b)) {
    const DType dtype = std::max(a.dtype(), b.dtype());
    return integer_op("compare", integer_formula(relation), a.to(dtype), b.to(dtype)).to(DType::UInt8);
  }
  if (is_integer(a)) return compare_with_number(exact_gap(a, b), relation, 0);
  if (is_integer(b)) return compare_with_number(exact_gap(b, a), relation, 0, true);
  return binary("compare", BinaryFormula::Compare, a, b, static_cast<int>(relation)).to(DType::UInt8);
}

Tensor logical(const char* op, IntegerFormula formula, const Tensor& a, const Tensor& b) {
  expect_tensor(op, "each operand", a);
  expect_tensor(op, "each operand", b);
  return integer_op(op, formula, ne(a, 0), ne(b, 0));
}

// `direction` is 1 for the larger, and -1 for the smaller.
Tensor chosen_of(const char* op, const Tensor& a, const Tensor& b, double direction) {
  if (is_integer(a))
    return integer_op(op, direction > 0 ? IntegerFormula::Maximum : IntegerFormula::Minimum, a, b);
  const Tensor y = binary(op, BinaryFormula::Larger, a, b, direction);
  return record(op, {a, b}, y, {a, b}, [op, direction](const Backward& c) {
    const Tensor ties =
        binary(op, BinaryFormula::Compare, c.saved(0), c.saved(1), static_cast<int>(Relation::Equal));
    const Tensor shared = c.grad() / (ties + 1);
    Tensors gradients(2);
    for (const size_t own : {0, 1}) {
      if (!c.needs(own)) continue;
      const size_t high = direction > 0 ? 1 - own : own;
      const Tensor lost = binary(op, BinaryFormula::Compare, c.saved(high), c.saved(1 - high),
                                 static_cast<int>(Relation::Above));
      gradients[own] = sum_to(binary(op, BinaryFormula::Select, shared, lost, 0), c.saved(own).shape());
    }
    return gradients;
  });
}

}  // namespace

Tensor maximum(const Tensor& a, const Tensor& b) { return chosen_of("maximum", a, b, 1); }
Tensor minimum(const Tensor& a, const Tensor& b) { return chosen_of("minimum", a, b, -1); }

Tensor detail::compare_with_number(const Tensor& x, Relation relation, Number number, bool reversed) {
  expect_tensor("compare", "each operand", x);
  if (is_integer(x) && number.is_whole) {
    const IntegerFormula formula = integer_formula(relation);
    return (reversed ? integer_op("compare", formula, number, x) : integer_op("compare", formula, x, number))
        .to(DType::UInt8);
  }
  const Tensor other = full({}, number.real, {is_integer(x) ? DType::Float64 : x.dtype(), x.device()});
  return reversed ? compare(other, relation, x) : compare(x, relation, other);
}

Tensor operator>(const Tensor& a, const Tensor& b) { return compare(a, Relation::Above, b); }
Tensor operator>=(const Tensor& a, const Tensor& b) { return compare(a, Relation::AtLeast, b); }
Tensor eq(const Tensor& a, const Tensor& b) { return compare(a, Relation::Equal, b); }
Tensor ne(const Tensor& a, const Tensor& b) { return ~eq(a, b); }
Tensor operator>(const Tensor& a, double b) { return compare_with_number(a, Relation::Above, b); }
Tensor operator>=(const Tensor& a, double b) { return compare_with_number(a, Relation::AtLeast, b); }
Tensor operator<(const Tensor& a, double b) { return compare_with_number(a, Relation::Above, b, true); }
Tensor operator<=(const Tensor& a, double b) { return compare_with_number(a, Relation::AtLeast, b, true); }
Tensor eq(const Tensor& a, double b) { return compare_with_number(a, Relation::Equal, b); }
Tensor ne(const Tensor& a, Number b) {
  if (is_integer(a) && b.is_whole)
    return integer_op("compare", IntegerFormula::Unequal, a, b).to(DType::UInt8);
  return ~compare_with_number(a, Relation::Equal, b);
}

Tensor isnan(const Tensor& x) {
  expect_tensor("isnan", "the input", x);
  return ne(x, x);
}

Tensor isinf(const Tensor& x) {
  expect_tensor("isinf", "the input", x);
  return eq(abs(x.detach()), INFINITY);
}

Tensor isfinite(const Tensor& x) {
  expect_tensor("isfinite", "the input", x);
  return abs(x.detach()) < INFINITY;
}

Tensor logical_not(const Tensor& x) {
  expect_tensor("logical_not", "the input", x);
  return eq(x, 0);
}

Tensor logical_and(const Tensor& a, const Tensor& b) {
  return logical("logical_and", IntegerFormula::And, a, b);
}
Tensor logical_or(const Tensor& a, const Tensor& b) {
  return logical("logical_or", IntegerFormula::Or, a, b);
}
Tensor logical_xor(const Tensor& a, const Tensor& b) {
  return logical("logical_xor", IntegerFormula::Xor, a, b);
}

Tensor operator&(const Tensor& a, const Tensor& b) {
  return integer_op("bitwise_and", IntegerFormula::And, a, b);
}
Tensor operator|(const Tensor& a, const Tensor& b) {
  return integer_op("bitwise_or", IntegerFormula::Or, a, b);
}
Tensor operator^(const Tensor& a, const Tensor& b) {
  return integer_op("bitwise_xor", IntegerFormula::Xor, a, b);
}
Tensor operator&(const Tensor& a, Number b) { return integer_op("bitwise_and", IntegerFormula::And, a, b); }
Tensor operator|(const Tensor& a, Number b) { return integer_op("bitwise_or", IntegerFormula::Or, a, b); }
Tensor operator^(const Tensor& a, Number b) { return integer_op("bitwise_xor", IntegerFormula::Xor, a, b); }

Tensor operator~(const Tensor& x) {
  if (x.defined() && x.dtype() == DType::UInt8) return logical_not(x);
  return integer_op("bitwise_not", IntegerFormula::Xor, x, -1);
}

Tensor where(const Tensor& mask, const Tensor& a, const Tensor& b) {
  if (observed()) return observe("where", {mask, a, b}, {}, [&] { return where(mask, a, b); });
  expect_tensor("where", "each operand", a);
  expect_tensor("where", "the mask", mask);
  expect_matches("where", "the mask", mask, mask.shape(), DType::UInt8, a.device());
  if (is_integer(a)) {
    expect_matches("where", "the right operand", b, b.defined() ? b.shape() : Shape(), a.dtype(), a.device());
    return integer_op("where", IntegerFormula::Add,
                      integer_op("where", IntegerFormula::Masked, a, mask.to(a.dtype())),
                      integer_op("where", IntegerFormula::Masked, b, (~mask).to(a.dtype())));
  }
  const auto side = [](const Tensor& x, const Tensor& flags, bool chosen) {
    return binary("where", BinaryFormula::Select, x, flags.to(x.dtype()), chosen ? 1 : 0);
  };
  expect_floating("where", "operand", b);
  const Tensor y = binary("where", BinaryFormula::Add, side(a, mask, true), side(b, mask, false));
  return record("where", {a, b}, y, {mask}, [side, left = a.shape(), right = b.shape()](const Backward& c) {
    return Tensors{c.needs(0) ? sum_to(side(c.grad(), c.saved(0), true), left) : Tensor(),
                   c.needs(1) ? sum_to(side(c.grad(), c.saved(0), false), right) : Tensor()};
  });
}

Tensor detail::where_with_number(const Tensor& mask, const Tensor& x, Number number, bool reversed) {
  const Tensor other = constant_for("where", x, number);
  return reversed ? where(mask, other, x) : where(mask, x, other);
}

Tensor where(const Tensor& mask, const Tensor& a, double b) { return where_with_number(mask, a, b); }
Tensor where(const Tensor& mask, double a, const Tensor& b) { return where_with_number(mask, b, a, true); }

}  // namespace ballast
