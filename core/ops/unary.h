#pragma once

#include <ballast/core/kernels/activations.h>
#include <ballast/core/ops/launch.h>

// Each row here is a whole op: after the columns of core/kernels/formula.h come the name of its public
// function, which only needs declaring, and the number of constants that it takes. Tanh and Sigmoid keep
// their input: near saturation, an output in half precision has lost the gradient.
// clang-format off
#define BALLAST_PUBLIC_FORMULAS(ROW)                                                                          \
  ROW(Exp, Output, elementary::exp(x), dy * kept, exp, 0)                                                     \
  ROW(Log, Input, elementary::log(x), dy / kept, log, 0)                                                      \
  ROW(Sqrt, Output, std::sqrt(x), dy / (2 * kept), sqrt, 0)                                                   \
  ROW(Power, Input, std::pow(x, a), a == 0 ? A{0} : dy * a * std::pow(kept, a - 1), pow, 1)                   \
  ROW(Abs, Input, std::fabs(x), kept > 0 ? dy : kept < 0 ? -dy : 0 * kept, abs, 0)                            \
  ROW(Sign, Nothing, x > 0 ? A{1} : x < 0 ? A{-1} : x, (void(dy), A{0}), sign, 0)                             \
  ROW(Tanh, Input, elementary::tanh(x), 4 * dy * sigmoid(2 * kept) * sigmoid(-2 * kept), tanh, 0)             \
  ROW(Sigmoid, Input, sigmoid(x), dy * sigmoid(kept) * sigmoid(-kept), sigmoid, 0)

// The same for functions that are seldom on a hot path. They take no constants, and on a GPU share one kernel.
#define BALLAST_SELDOM_FORMULAS(ROW)                                                                          \
  ROW(Floor, Nothing, std::floor(x), (void(dy), A{0}), floor, 0)                                              \
  ROW(Ceil, Nothing, std::ceil(x), (void(dy), A{0}), ceil, 0)                                                 \
  ROW(Round, Nothing, std::rint(x), (void(dy), A{0}), round, 0)                                               \
  ROW(Sin, Input, std::sin(x), dy * std::cos(kept), sin, 0)                                                   \
  ROW(Cos, Input, std::cos(x), -dy * std::sin(kept), cos, 0)                                                  \
  ROW(Erf, Input, std::erf(x), dy * A(M_2_SQRTPI) * elementary::exp(-kept * kept), erf, 0)                    \
  ROW(Rsqrt, Input, 1 / std::sqrt(x), dy * A{-0.5} / kept / std::sqrt(kept), rsqrt, 0)                        \
  ROW(Log1p, Input, elementary::log1p(x), dy / (1 + kept), log1p, 0)                                          \
  ROW(Expm1, Input, elementary::expm1(x), dy * elementary::exp(kept), expm1, 0)

// Those of the operators that take a number.
#define BALLAST_OPERATOR_FORMULAS(ROW)                                                                        \
  ROW(Affine, Nothing, b == 0 ? a * x : a * x + b, a * dy, )                                                  \
  ROW(DividedBy, Nothing, x / a, dy / a, )                                                                    \
  ROW(Dividing, Input, a / x, -dy * (a / kept) / kept, )

#define BALLAST_UNARY_FORMULAS(ROW)                                                                           \
  BALLAST_ACTIVATIONS(ROW) BALLAST_PUBLIC_FORMULAS(ROW) BALLAST_OPERATOR_FORMULAS(ROW) BALLAST_SELDOM_FORMULAS(ROW)
// clang-format on

namespace ballast::detail {

enum class Formula { BALLAST_UNARY_FORMULAS(BALLAST_FORMULA_NAME) };

inline Formula formula_of(ActivationKind kind) { return static_cast<Formula>(kind); }

// A formula with its constants.
struct UnaryFunction {
  Formula kind;
  double a = 0;
  double b = 0;
};

namespace formula {
BALLAST_PUBLIC_FORMULAS(BALLAST_FORMULA_STRUCT)
BALLAST_OPERATOR_FORMULAS(BALLAST_FORMULA_STRUCT)
BALLAST_SELDOM_FORMULAS(BALLAST_FORMULA_STRUCT)
}  // namespace formula

template <class F>
void with_formula(Formula kind, F&& f) {
  switch (kind) { BALLAST_UNARY_FORMULAS(BALLAST_FORMULA_CASE) }
}

// In both ops, the tensors have one shape, type and layout, and an output may be an input.
struct Unary {
  Tensor y, x;
  UnaryFunction function;

  template <class Exec>
  void run() const;
};

struct UnaryBackward {
  Tensor dx, dy, kept;
  UnaryFunction function;

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/map.h>

namespace ballast::detail {

// Any of the seldom formulas, out of line. Its constant a says which.
struct AnySeldom {
  static constexpr formula::Keeps kKeeps = formula::Keeps::Input;

  template <class A, class F>
  BALLAST_INLINE static A pick(Formula kind, const F& f) {
    switch (kind) {
      BALLAST_SELDOM_FORMULAS(BALLAST_FORMULA_CASE)
      default:
        return 0;
    }
  }
  template <class A>
  BALLAST_NOINLINE static A value(A x, A a, A b) {
    return pick<A>(Formula(int(a)), [=](auto formula) { return formula.value(x, a, b); });
  }
  template <class A>
  BALLAST_NOINLINE static A gradient(A dy, A kept, A a, A b) {
    return pick<A>(Formula(int(a)), [=](auto formula) { return formula.gradient(dy, kept, a, b); });
  }
};

// Calls `use` with the formula that a kernel is compiled for, and its constant a.
template <class Exec, class Use>
void with_kernel_formula(const UnaryFunction& function, Use&& use) {
  const Formula kind = function.kind;
  const auto f = [&](auto formula) { use(formula, function.a); };
  if constexpr (Exec::kVectorizes) {
    with_formula(kind, f);
  } else {
    switch (kind) {
      BALLAST_ACTIVATIONS(BALLAST_FORMULA_CASE)
      BALLAST_PUBLIC_FORMULAS(BALLAST_FORMULA_CASE)
      BALLAST_OPERATOR_FORMULAS(BALLAST_FORMULA_CASE)
      default:
        use(AnySeldom{}, static_cast<int>(kind));
    }
  }
}

template <class F, class A>
struct UnaryValue {
  A a, b;
  BALLAST_INLINE A operator()(A x, A /*unused*/) const { return F::value(x, a, b); }
};

template <class F, class A>
struct UnaryGradient {
  A a, b;
  BALLAST_INLINE A operator()(A dy, A kept) const { return F::gradient(dy, kept, a, b); }
};

template <class Exec>
void Unary::run() const {
  with_float_type(x.dtype(), [&]<class T>(T) {
    using A = Wide<T>;
    const int64_t count = x.numel();
    const T* in = read<T>(x);
    T* out = write<T>(y);
    with_kernel_formula<Exec>(function, [&]<class F>(F, double a) {
      map_wide<Exec, false>(count, out, in, in, UnaryValue<F, A>{A(a), A(function.b)});
    });
  });
}

template <class Exec>
void UnaryBackward::run() const {
  with_float_type(dy.dtype(), [&]<class T>(T) {
    using A = Wide<T>;
    const int64_t count = dy.numel();
    const T* gradient = read<T>(dy);
    const T* in = read<T>(kept.defined() ? kept : dy);
    T* out = write<T>(dx);
    with_kernel_formula<Exec>(function, [&]<class F>(F, double a) {
      constexpr bool kReadsKept = F::kKeeps != formula::Keeps::Nothing;
      map_wide<Exec, kReadsKept>(count, out, gradient, in, UnaryGradient<F, A>{A(a), A(function.b)});
    });
  });
}

}  // namespace ballast::detail
#endif
