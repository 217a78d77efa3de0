#pragma once

#include <ballast/core/backend/elementwise.h>
#include <ballast/core/kernels/formulas.h>
#include <ballast/core/kernels/map.h>

namespace ballast::detail {

template <class Formula, class T>
struct UnaryValue {
  Wide<T> a, b;
  BALLAST_INLINE T operator()(T x, T /*unused*/) const { return convert<T>(Formula::value(widen(x), a, b)); }
};

template <class Formula, class T>
struct UnaryGradient {
  Wide<T> a, b;
  BALLAST_INLINE T operator()(T dy, T kept) const {
    return convert<T>(Formula::gradient(widen(dy), widen(kept), a, b));
  }
};

template <class Formula, class T>
struct BinaryValue {
  Wide<T> a;
  BALLAST_INLINE T operator()(T x, T y) const { return convert<T>(Formula::value(widen(x), widen(y), a)); }
};

template <class Exec>
struct ElementwiseKernels final : ElementwiseBackend {
  void unary(int formula, const Tensor& y, const Tensor& x, double a, double b) const override {
    with_float_type(x.dtype(), [&]<class T>(T) {
      formula::with_unary(formula, [&]<class Formula>(Formula) {
        const UnaryValue<Formula, T> f{Wide<T>(a), Wide<T>(b)};
        map_dense<Exec, false>(x.numel(), write<T>(y), read<T>(x), read<T>(x), f);
      });
    });
  }

  void unary_backward(int formula, const Tensor& dx, const Tensor& dy, const Tensor& saved, double a,
                      double b) const override {
    with_float_type(dy.dtype(), [&]<class T>(T) {
      formula::with_unary(formula, [&]<class Formula>(Formula) {
        const UnaryGradient<Formula, T> f{Wide<T>(a), Wide<T>(b)};
        constexpr bool kBoth = Formula::kKeeps != formula::Keeps::Nothing;
        map_dense<Exec, kBoth>(dy.numel(), write<T>(dx), read<T>(dy), read<T>(saved), f);
      });
    });
  }

  void binary(int formula, const Tensor& y, const Strided& left, const Strided& right,
              double a) const override {
    with_float_type(y.dtype(), [&]<class T>(T) {
      formula::with_binary(formula, [&]<class Formula>(Formula) {
        map_strided<Exec, true, T, T>(y.shape(), strided(y), left, right,
                                      BinaryValue<Formula, T>{Wide<T>(a)});
      });
    });
  }
};

}  // namespace ballast::detail
