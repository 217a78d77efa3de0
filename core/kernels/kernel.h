#pragma once

#include <ballast/core/backend/backend.h>
#include <ballast/core/backend/runtime.h>
#include <ballast/core/detail/tensor_impl.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

// What kernels are written with. A kernel states its arithmetic once, and runs on an executor `Exec`, which
// core/cpu and cuda each provide:
//
//   Exec::for_each(n, f)               f(i) for each i < n, in any order
//   Exec::for_each_element<T>(n, f)    the same, where f(i) touches only element i of arrays of T
//   Exec::for_each_team(n, length, f)  f(i, team), where a team shares a loop of `length` adjacent elements
//   Exec::channel_pass(geometry, op)   a map and sums per channel; see channel_op.h
//   Exec::channel_passes(geometry, first, second)
//   Exec::kVectorizes                  whether it vectorizes loops over elements; if not, kernels make packs
//   Exec::faults()                     where kernels note bad input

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

template <class T>
BALLAST_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
BALLAST_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

BALLAST_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Division of non-negative numbers by a fixed one. A GPU has no integer divider, so below 2^31 this
// multiplies by a reciprocal instead (Granlund and Montgomery, 1994).
class Divisor {
 public:
  struct Result {
    int64_t quotient;
    int64_t remainder;
  };

  Divisor() = default;
  explicit Divisor(int64_t value) : value_(greater<int64_t>(value, 1)) {
    if (value_ >> 31 != 0) return;
    while ((int64_t{1} << shift_) < value_) ++shift_;
    magic_ = static_cast<uint32_t>((((int64_t{1} << shift_) - value_) << 32) / value_ + 1);
  }

  BALLAST_INLINE int64_t value() const { return value_; }

  // For a number and a divisor below 2^31.
  BALLAST_INLINE uint32_t quotient(uint32_t n) const {
    return (static_cast<uint32_t>((uint64_t{n} * magic_) >> 32) + n) >> shift_;
  }

  BALLAST_INLINE Result divide(int64_t n) const {
    if ((n | value_) >> 31 != 0) return {n / value_, n % value_};
    const auto small = static_cast<uint32_t>(n);
    return {quotient(small), small - quotient(small) * static_cast<uint32_t>(value_)};
  }

 private:
  int64_t value_ = 1;
  uint32_t magic_ = 1;
  int shift_ = 0;
};

// Integer additions commute exactly, so these keep results reproducible. Returns the value before.
BALLAST_INLINE int64_t atomic_add(int64_t* target, int64_t amount) {
#ifdef __CUDA_ARCH__
  return static_cast<int64_t>(atomicAdd(reinterpret_cast<unsigned long long*>(target), amount));
#else
  return __atomic_fetch_add(target, amount, __ATOMIC_RELAXED);
#endif
}

BALLAST_INLINE void note_out_of_range(Faults::OutOfRange* fault, int64_t value, int64_t limit) {
  if (atomic_add(&fault->count, 1) != 0) return;
  fault->first = value;
  fault->limit = limit;
}

// For Exec::for_each(1, ...).
struct Increment {
  int64_t* counter;
  BALLAST_INLINE void operator()(int64_t /*only*/) const { ++*counter; }
};

// A team of one thread. Larger teams have the same members.
struct Solo {
  static constexpr int size = 1;
  static constexpr int rank = 0;

  // Gives every member the combination of all members' values.
  template <class V, class Combine>
  BALLAST_INLINE V reduce(V value, Combine /*combine*/) const {
    return value;
  }
};

struct Plus {
  template <class V>
  BALLAST_INLINE V operator()(V a, V b) const {
    return a + b;
  }
};

struct Greater {
  template <class V>
  BALLAST_INLINE V operator()(V a, V b) const {
    return greater(a, b);
  }
};

}  // namespace ballast::detail
