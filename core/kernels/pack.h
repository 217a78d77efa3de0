#pragma once

// Several elements in one access.
#include <ballast/core/kernels/number.h>

namespace ballast::detail {

// Elements per 16-byte access. float64 is for checking, so it does without a second set of kernels.
template <class T>
constexpr int kPackSize = sizeof(T) == 8 ? 1 : 16 / static_cast<int>(sizeof(T));

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

template <int N, class T>
BALLAST_INLINE Pack<T, N> load(const T* from) {
  Pack<T, N> pack;
#ifdef __CUDA_ARCH__
  // Through a built-in vector, or the compiler splits the access into its 2-byte members.
  if constexpr (sizeof(pack) == 16) {
    *reinterpret_cast<uint4*>(&pack) = *reinterpret_cast<const uint4*>(from);
  } else {
    pack = *reinterpret_cast<const Pack<T, N>*>(from);
  }
#else
  memcpy(&pack, from, sizeof(pack));
#endif
  return pack;
}

template <int N, class T>
BALLAST_INLINE void store(T* to, const Pack<T, N>& pack) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(pack) == 16) {
    __stwb(reinterpret_cast<uint4*>(to), same_bits<uint4>(pack));  // an assignment may be split into four
  } else {
    *reinterpret_cast<Pack<T, N>*>(to) = pack;
  }
#else
  memcpy(to, &pack, sizeof(pack));
#endif
}

// Rounds wide values to the storage type. A GPU converts two at once.
template <class T, int N>
BALLAST_INLINE Pack<T, N> narrow(const Wide<T> (&values)[N]) {
  Pack<T, N> pack;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 2 && N % 2 == 0) {
    BALLAST_UNROLL
    for (int i = 0; i < N; i += 2) {
      auto& pair = *reinterpret_cast<uint32_t*>(&pack.at[i]);
      if constexpr (std::is_same_v<T, Float16>) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(values[i + 1]), "f"(values[i]));
      } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(values[i + 1]), "f"(values[i]));
      }
    }
  } else
#endif
  {
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i) pack.at[i] = convert<T>(values[i]);
  }
  return pack;
}

template <class... T>
BALLAST_INLINE bool aligned(const T*... pointers) {
  return ((reinterpret_cast<uintptr_t>(pointers) % 16 == 0) && ...);
}

// Calls f with the pack size as a type: kPackSize<T> if `packable`, otherwise 1.
template <class T, class F>
void with_pack_size(bool packable, F&& f) {
  if (packable) return f(std::integral_constant<int, kPackSize<T>>{});
  f(std::integral_constant<int, 1>{});
}

}  // namespace ballast::detail
