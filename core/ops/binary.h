#pragma once

#include <ballast/core/kernels/formula.h>
#include <ballast/core/ops/launch.h>

// Functions of x, y and a constant a. For Compare, a is 1 for "above", 2 for "equal" and 3 for either.
// Larger is the smaller if a is -1. Select gives a x where y is not 0, or for an a of 0, x where y is 0.
// clang-format off
#define BALLAST_BINARY_FORMULAS(ROW)                              \
  ROW(Add, x + a * y)                                             \
  ROW(Lerp, lerp(x, y, a))                                        \
  ROW(Multiply, a * x * y)                                        \
  ROW(Divide, x / y)                                              \
  ROW(Larger, a * x < a * y || y != y ? y : x)                    \
  ROW(Compare, A((a != 2 && x > y) || (a != 1 && x == y)))        \
  ROW(Select, (y != 0) == (a != 0) ? (a == 0 ? x : a * x) : A{0}) \
  ROW(Weighted, x == 0 ? A{0} : x * y)

// Those that call the C library. They share one kernel, and stay out of the others.
#define BALLAST_SLOW_BINARY_FORMULAS(ROW)                         \
  ROW(TensorPower, std::pow(x, y))                                \
  ROW(Remainder, floored_remainder(x, y))                         \
  ROW(FloorDivide, floored_quotient(x, y))
// clang-format on

namespace ballast::detail {

enum class BinaryFormula {
  BALLAST_BINARY_FORMULAS(BALLAST_FORMULA_NAME) BALLAST_SLOW_BINARY_FORMULAS(BALLAST_FORMULA_NAME)
};

// The operands have the type and shape of y, which may be one of them.
struct Binary {
  BinaryFormula kind;
  Tensor y;
  Strided left, right;
  double a;

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/map.h>

namespace ballast::detail {

namespace formula {

// Where y - x is infinite or NaN, the weighted sum still has a value.
template <class A>
BALLAST_INLINE A lerp(A x, A y, A a) {
  const A gap = y - x;
  return a == 0 ? x : a == 1 ? y : gap - gap == 0 ? x + a * gap : x == y ? x : (1 - a) * x + a * y;
}

// With the sign of y.
template <class A>
BALLAST_INLINE A floored_remainder(A x, A y) {
  const A rest = std::fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

// Not floor(x / y), where the quotient may have been rounded up to a whole number.
template <class A>
BALLAST_INLINE A floored_quotient(A x, A y) {
  const A rest = std::fmod(x, y);
  return rest != rest ? x / y : std::rint((x - rest) / y) - A(rest != 0 && (rest < 0) != (y < 0));
}

#define BALLAST_BINARY_STRUCT(Name, value_of_x_and_y)               \
  struct Name {                                                     \
    template <class A>                                              \
    BALLAST_INLINE static A value(A x, A y, [[maybe_unused]] A a) { \
      return value_of_x_and_y;                                      \
    }                                                               \
  };
BALLAST_BINARY_FORMULAS(BALLAST_BINARY_STRUCT)
BALLAST_SLOW_BINARY_FORMULAS(BALLAST_BINARY_STRUCT)
#undef BALLAST_BINARY_STRUCT
}  // namespace formula

template <class F, class A>
struct BinaryValue {
  A a;
  BALLAST_INLINE A operator()(A x, A y) const { return F::value(x, y, a); }
};

// Picks its formula once for each pack, so that one kernel serves them all.
template <class T>
struct AnyBinaryValue {
  BinaryFormula kind;
  Wide<T> a;

  template <int N>
  BALLAST_INLINE Pack<T, N> operator()(const Pack<T, N>& x, const Pack<T, N>& y) const {
    Wide<T> values[N] = {};
    const auto f = [&](auto formula) {
      BALLAST_UNROLL
      for (int i = 0; i < N; ++i) values[i] = formula.value(widen(x.at[i]), widen(y.at[i]), a);
    };
    [&] {
      switch (kind) {
        BALLAST_BINARY_FORMULAS(BALLAST_FORMULA_CASE)
        default:
          return;
      }
    }();
    return narrow<T>(values);
  }

  BALLAST_INLINE T operator()(T x, T y) const { return (*this)(Pack<T, 1>{x}, Pack<T, 1>{y}).at[0]; }
};

template <class A>
BALLAST_NOINLINE A slow_binary_value(BinaryFormula kind, A x, A y) {
  const auto f = [=](auto formula) { return formula.value(x, y, A{0}); };
  switch (kind) {
    BALLAST_SLOW_BINARY_FORMULAS(BALLAST_FORMULA_CASE)
    default:
      return 0;
  }
}

template <class T>
struct SlowBinaryValue {
  BinaryFormula kind;
  BALLAST_INLINE T operator()(T x, T y) const {
    return convert<T>(slow_binary_value(kind, widen(x), widen(y)));
  }
};

template <class Exec>
void Binary::run() const {
  with_float_type(y.dtype(), [&]<class T>(T) {
    const T* first = read<T>(left.tensor) + left.offset;
    const T* second = read<T>(right.tensor) + right.offset;
    T* out = write<T>(y);
    if (y.numel() == 0) return;
    const Walk walk(y.shape(), y.strides(), left.strides, right.strides);
    const auto f = [&]<class F>(F) {
      using Value = BinaryValue<F, Wide<T>>;
      const Value value{Wide<T>(a)};
      if (walk.dense()) return map_wide<Exec, true>(walk.count(), out, first, second, value);
      if constexpr (Exec::kVectorizes) {
        map_strided<Exec, true>(walk, out, first, second, OnElements<T, Value>{value});
      } else {
        const AnyBinaryValue<T> any{kind, value.a};
        if (!map_packs<Exec, true>(walk, out, first, second, any))
          map_strided<Exec, true>(walk, out, first, second, any);
      }
    };
    switch (kind) {
      BALLAST_BINARY_FORMULAS(BALLAST_FORMULA_CASE)
      default:
        map_strided<Exec, true>(walk, out, first, second, SlowBinaryValue<T>{kind});
    }
  });
}

}  // namespace ballast::detail
#endif
