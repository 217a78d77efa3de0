#pragma once

#include <ballast/core/kernels/divisor.h>
#include <ballast/core/kernels/geometry.h>
#include <ballast/core/kernels/pack.h>
#include <ballast/core/runtime/access.h>
#include <ballast/core/runtime/faults.h>

// What kernels are written with. A kernel states its arithmetic once, and runs on an executor `Exec`, which
// core/cpu and cuda each provide:
//
//   Exec::for_each(n, f)               f(i) for each i < n, in any order
//   Exec::for_each_element<T>(n, f)    the same, where f(i) touches only element i of arrays of T
//   Exec::for_each_team(n, length, f)  f(i, team), where a team shares a loop of `length` adjacent elements
//   Exec::channel_pass(geometry, op)   a map and sums per channel; see channel_op.h
//   Exec::joint_pass(geometry, first, second)  two of them that read their inputs once; false if it cannot
//   Exec::piece_pass<k>(geometry, op, ...)  one whose input k is a concat that was never made
//   Exec::specializes<T>(geometry)     whether an op should have a kernel of its own for each of its options
//   Exec::kVectorizes                  whether it vectorizes loops over elements; if not, kernels make packs
//   Exec::map_floats, Exec::in_vectors only where it does; see core/cpu/executor.h
//   Exec::kMaySpecialize<T>            whether specializes<T>() can hold
//   Exec::packs_masks(geometry, pack)  whether a Mask is kept as bits; see channel_op.h
//   Exec::faults()                     where kernels note bad input

namespace ballast::detail {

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
