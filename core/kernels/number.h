#pragma once

// Element types, and the small arithmetic that kernels share.
#include <ballast/core/dtype.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define BALLAST_INLINE __host__ __device__ __forceinline__
#define BALLAST_NOINLINE __host__ __device__ __noinline__
#else
#define BALLAST_INLINE [[gnu::always_inline]] inline
#define BALLAST_NOINLINE [[gnu::noinline]]
#endif

#ifdef __CUDA_ARCH__
#define BALLAST_UNROLL _Pragma("unroll")
#else
#define BALLAST_UNROLL
#endif

namespace ballast::detail {

template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls f with a value of the element type that `dtype` names.
template <class F>
void with_wide_type(DType dtype, F&& f) {
  if (dtype == DType::Float64) return f(double{});
  f(float{});
}

template <class F>
void with_float_type(DType dtype, F&& f) {
  if (dtype == DType::Float16) return f(Float16{});
  if (dtype == DType::BFloat16) return f(BFloat16{});
  with_wide_type(dtype, f);
}

template <class F>
void with_any_type(DType dtype, F&& f) {
  if (dtype == DType::UInt8) return f(uint8_t{});
  if (dtype == DType::Int32) return f(int32_t{});
  if (dtype == DType::Int64) return f(int64_t{});
  with_float_type(dtype, f);
}

template <class To, class From>
BALLAST_INLINE To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<To> || std::is_class_v<From>) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class T>
BALLAST_INLINE Wide<T> widen(T value) {
  return convert<Wide<T>>(value);
}

template <class T>
BALLAST_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
BALLAST_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
BALLAST_INLINE constexpr T median_of(T a, T b, T c) {
  return greater(lesser(a, b), lesser(greater(a, b), c));
}

BALLAST_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The size of the fewest equal parts that are no larger than `most`.
template <class I>
constexpr I even_part(int64_t all, I most) {
  return static_cast<I>(ceil_div(all, ceil_div(all, most)));
}

}  // namespace ballast::detail
