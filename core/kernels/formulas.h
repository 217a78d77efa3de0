#pragma once

#include <ballast/core/kernels/elementary.h>

// Elementwise formulas, for both devices. A unary one has a value and a gradient, given its constants a and
// b. The gradient sees what kKeeps names. To add one, define it here, and call unary<Formula>() in autograd.
namespace ballast::detail {
namespace formula {

enum class Keeps { Nothing, Input, Output };

template <class A>
BALLAST_INLINE A sigmoid(A x) {
#ifdef __CUDA_ARCH__
  // The exact exponential and division would make a half-precision pass compute-bound.
  if constexpr (std::is_same_v<A, float>) return __fdividef(1.0F, 1.0F + __expf(-x));
#endif
  return 1 / (1 + elementary::exp(-x));
}

// Not a product with the slope alone, which would turn -inf into NaN under ReLU. NaN stays NaN.
template <class A>
BALLAST_INLINE A rectify(A x, A slope) {
  return x <= 0 ? (slope == 0 ? A{0} : slope * x) : x;
}

template <class A>
BALLAST_INLINE bool on_positive_side(A x, bool zero_is_positive) {
  return zero_is_positive ? x >= 0 : x > 0;
}

template <class A>
BALLAST_INLINE A rectify_gradient(A dy, bool positive, A slope) {
  return positive ? dy : (slope == 0 ? A{0} : slope * dy);
}

// For kernels that take an activation. It is not an op.
struct Identity {
  template <class A>
  BALLAST_INLINE static A value(A x, A /*slope*/, A /*unused*/) {
    return x;
  }
  template <class A>
  BALLAST_INLINE static A gradient(A dy, A /*x*/, A /*slope*/, A /*unused*/) {
    return dy;
  }
};

// Formulas are numbered in the order of their definitions, so that a backend can be told one.
template <int kIndex>
using Place = std::integral_constant<int, kIndex>;
constexpr int kCounterBefore = __COUNTER__ + 1;

#define BALLAST_UNARY_FORMULA(Name, keeps, value_of_x, gradient_of_x)                     \
  struct Name {                                                                           \
    static constexpr int kIndex = __COUNTER__ - kCounterBefore;                           \
    static constexpr Keeps kKeeps = Keeps::keeps;                                         \
    template <class A>                                                                    \
    BALLAST_INLINE static A value(A x, [[maybe_unused]] A a, [[maybe_unused]] A b) {      \
      return value_of_x;                                                                  \
    }                                                                                     \
    template <class A>                                                                    \
    BALLAST_INLINE static A gradient(A dy, [[maybe_unused]] A kept, [[maybe_unused]] A a, \
                                     [[maybe_unused]] A b) {                              \
      return gradient_of_x;                                                               \
    }                                                                                     \
  };                                                                                      \
  Name formula_at(Place<Name::kIndex>)

// clang-format off
BALLAST_UNARY_FORMULA(Affine, Nothing, b == 0 ? a * x : a * x + b, a * dy);
BALLAST_UNARY_FORMULA(DividedBy, Nothing, x / a, dy / a);
BALLAST_UNARY_FORMULA(Dividing, Input, a / x, -dy * (a / kept) / kept);
BALLAST_UNARY_FORMULA(Exp, Output, elementary::exp(x), dy * kept);
BALLAST_UNARY_FORMULA(Log, Input, elementary::log(x), dy / kept);
BALLAST_UNARY_FORMULA(Sqrt, Output, std::sqrt(x), dy / (2 * kept));
BALLAST_UNARY_FORMULA(Power, Input, std::pow(x, a), a == 0 ? A{0} : dy * a * std::pow(kept, a - 1));
BALLAST_UNARY_FORMULA(Abs, Input, std::fabs(x), kept > 0 ? dy : kept < 0 ? -dy : 0 * kept);
BALLAST_UNARY_FORMULA(Clamp, Input, x < a ? a : x > b ? b : x, kept < a || kept > b ? A{0} : dy);
// These two keep their input: near saturation, an output in half precision has lost the gradient.
BALLAST_UNARY_FORMULA(Tanh, Input, elementary::tanh(x), 4 * dy * sigmoid(2 * kept) * sigmoid(-2 * kept));
BALLAST_UNARY_FORMULA(Sigmoid, Input, sigmoid(x), dy * sigmoid(kept) * sigmoid(-kept));
BALLAST_UNARY_FORMULA(Relu, Output, rectify(x, A{0}), kept > 0 ? dy : A{0});
// For the next two, a is the slope, and b is not 0 if zero belongs to the positive side.
BALLAST_UNARY_FORMULA(LeakyRelu, Input, rectify(x, a), rectify_gradient(dy, on_positive_side(kept, b != 0), a));
BALLAST_UNARY_FORMULA(Elu, Input, x > 0 ? x : a * elementary::expm1(x),
                      on_positive_side(kept, b != 0) ? dy : dy * a * elementary::exp(kept));
BALLAST_UNARY_FORMULA(Silu, Input, x * sigmoid(x), dy * sigmoid(kept) * (1 + kept * (1 - sigmoid(kept))));
BALLAST_UNARY_FORMULA(Gelu, Input, x * elementary::normal_cdf(x),
                      dy * (elementary::normal_cdf(kept) +
                            kept * A(0.5 * M_2_SQRTPI * M_SQRT1_2) * elementary::exp(kept * kept * A{-0.5})));
// clang-format on

#undef BALLAST_UNARY_FORMULA
constexpr int kUnaryEnd = __COUNTER__ - kCounterBefore;

#define BALLAST_BINARY_FORMULA(Name, value_of_x_and_y)              \
  struct Name {                                                     \
    static constexpr int kIndex = __COUNTER__ - kCounterBefore;     \
    template <class A>                                              \
    BALLAST_INLINE static A value(A x, A y, [[maybe_unused]] A a) { \
      return value_of_x_and_y;                                      \
    }                                                               \
  };                                                                \
  Name formula_at(Place<Name::kIndex>)

// clang-format off
BALLAST_BINARY_FORMULA(Add, x + a * y);
BALLAST_BINARY_FORMULA(Lerp, a == 1 ? y : x + a * (y - x));
BALLAST_BINARY_FORMULA(Multiply, a * x * y);
BALLAST_BINARY_FORMULA(Divide, x / y);
// a is 1 for "above", 2 for "equal" and 3 for either.
BALLAST_BINARY_FORMULA(Compare, A((a != 2 && x > y) || (a != 1 && x == y)));
BALLAST_BINARY_FORMULA(Select, (y != 0) == (a != 0) ? x : A{0});
// clang-format on

#undef BALLAST_BINARY_FORMULA

constexpr int kBinaryEnd = __COUNTER__ - kCounterBefore;

// Calls f with the formula whose kIndex is `index`, among those from kFirst up to kEnd.
template <int kFirst, int kEnd, class F>
void with_formula(int index, F&& f) {
  if constexpr (kFirst < kEnd) {
    if (index == kFirst) return f(decltype(formula_at(Place<kFirst>{})){});
    with_formula<kFirst + 1, kEnd>(index, f);
  }
}

template <class F>
void with_unary(int index, F&& f) {
  with_formula<0, kUnaryEnd>(index, f);
}

template <class F>
void with_binary(int index, F&& f) {
  with_formula<kUnaryEnd + 1, kBinaryEnd>(index, f);
}

}  // namespace formula
}  // namespace ballast::detail
