#pragma once

#include <ballast/core/base/environment.h>

#include <cstdint>
#include <type_traits>

// The compiler vectorizes plain loops, for the build's instruction set and on x86-64 also for AVX2 and
// AVX-512. No loop leaves the order of a sum to it, so all give the same bits.
#define BALLAST_SIMD _Pragma("omp simd")

namespace ballast::detail {

// The floats in the widest vector that is used: 16 with AVX-512, 8 with AVX2, and otherwise 4. Tests may
// lower it.
inline int& vector_floats() {
  static int width = [] {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        environment_flag("BALLAST_NO_AVX2"))
      return 4;
    // Every processor with these two also has the foundation and the instructions for double words.
    const bool wide = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    return wide && !environment_flag("BALLAST_NO_AVX512") ? 16 : 8;
#else
    return 4;
#endif
  }();
  return width;
}

// Calls f, compiled for vectors of N floats. These are static, since their long names would fill the library.
template <int N, class F>
[[gnu::flatten, gnu::noinline]] static void compiled_for(const F& f) {
  f();
}

#ifdef __x86_64__
template <int N, class F>
requires(N == 8) [[gnu::flatten, gnu::target("avx2,fma")]] static void compiled_for(const F& f) { f(); }

template <int N, class F>
requires(N == 16)
    [[gnu::flatten,
      gnu::target("avx512f,avx512vl,avx512bw,avx512dq,fma")]] static void compiled_for(const F& f) {
  f();
}
#endif

// Calls f, whose loops go over elements of type T, as compiled for this processor, with vectors of at most
// kWidest floats. A CPU trains in float32, so the other types do without more copies.
template <class T, int kWidest = 16, class F>
void vectorized(const F& f) {
#ifdef __x86_64__
  if constexpr (std::is_same_v<T, float>) {
    if constexpr (kWidest == 16) {
      if (vector_floats() == 16) return compiled_for<16>(f);
    }
    if (vector_floats() >= 8) return compiled_for<8>(f);
  }
#endif
  compiled_for<4>(f);
}

// Calls f<N>() for the widest vectors that `channels`, a multiple of 8, fill.
template <class F>
void with_vectors_for(int64_t channels, const F& f) {
  vector_floats() == 16 && channels % 16 == 0 ? f.template operator()<16>() : f.template operator()<8>();
}

}  // namespace ballast::detail
