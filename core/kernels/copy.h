#pragma once

#include <ballast/core/backend/elementwise.h>
#include <ballast/core/kernels/map.h>

namespace ballast::detail {

template <class To>
struct Conversion {
  template <class From>
  BALLAST_INLINE To operator()(From value, From /*unused*/) const {
    if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
      // Out of range, a cast is undefined and differs between devices. Saturate, and take NaN as 0.
      constexpr double kHigh = sizeof(To) == 1 ? 255.0 : sizeof(To) == 4 ? 0x1p31 - 1 : 0x1p63 - 1024;
      constexpr double kLow = sizeof(To) == 1 ? 0.0 : sizeof(To) == 4 ? -0x1p31 : -0x1p63;
      const double wide = widen(value);
      return wide == wide ? static_cast<To>(lesser(greater(wide, kLow), kHigh)) : To{0};
    } else {
      return convert<To>(value);
    }
  }
};

template <class T>
struct Fill {
  T* out;
  int64_t count;
  T value;

  BALLAST_INLINE void operator()(int64_t pack) const {
    const int64_t first = pack * kPackSize<T>;
    if (first + kPackSize<T> <= count && aligned(out)) {
      Pack<T, kPackSize<T>> values;
      for (T& element : values.at) element = value;
      store(out + first, values);
    } else {
      for (int64_t i = first; i < lesser(first + kPackSize<T>, count); ++i) out[i] = value;
    }
  }
};

struct CountUp {
  int64_t* out;
  BALLAST_INLINE void operator()(int64_t i) const { out[i] = i; }
};

template <class Exec>
struct CopyKernels final : CopyBackend {
  void copy(const Shape& shape, const Strided& target, const Strided& source) const override {
    with_any_type(target.tensor.dtype(), [&]<class To>(To) {
      with_any_type(source.tensor.dtype(), [&]<class From>(From) {
        map_strided<Exec, false, To, From>(shape, target, source, source, Conversion<To>{});
      });
    });
  }

  void count_up(const Tensor& x) const override { Exec::for_each(x.numel(), CountUp{write<int64_t>(x)}); }

  void fill(const Tensor& x, double value) const override {
    with_any_type(x.dtype(), [&]<class T>(T) {
      Exec::for_each(ceil_div(x.numel(), kPackSize<T>), Fill<T>{write<T>(x), x.numel(), convert<T>(value)});
    });
  }
};

}  // namespace ballast::detail
