#pragma once

#include <ballast/core/kernels/kernel.h>

// How a loop index becomes an offset into a strided tensor.
namespace ballast::detail {

// For three tensors at once. It follows the first one's memory, and merges axes that all of them cross
// evenly.
struct Walk {
  static constexpr int N = 3;
  int rank = 0;
  Divisor sizes[kMaxRank];  // the fastest axis first
  int64_t strides[kMaxRank][N] = {};

  Walk(const Shape& shape, const Shape& first, const Shape& second, const Shape& third);
  int64_t count() const;
  // Whether the offsets of this tensor, or of all, equal the index.
  bool dense(int tensor) const;
  bool dense() const { return dense(0) && dense(1) && dense(2); }
  // Whether all indices and offsets are below 2^31.
  bool small() const;
  void drop(int axis);

  BALLAST_INLINE Pack<int64_t, N> offsets(int64_t index) const {
    Pack<int64_t, N> result{};
    for (int axis = 0; axis < rank; ++axis) {
      const auto [rest, here] = sizes[axis].divide(index);
      BALLAST_UNROLL
      for (int k = 0; k < N; ++k) result.at[k] += here * strides[axis][k];
      index = rest;
    }
    return result;
  }
};

// For one tensor of a small walk, a pack of indices at a time.
struct PackWalk {
  enum Form {
    kAdjacent,   // a pack of indices is an aligned pack of the tensor
    kRepeated,   // it is one element
    kScattered,  // each index is worked out by itself
  };

  Form form = kScattered;
  int rank = 0;
  Divisor sizes[kMaxRank];
  uint32_t strides[kMaxRank] = {};

  PackWalk(const Walk& walk, int tensor, int pack, bool starts_aligned);

  // The elements at `first`, a multiple of N, and after it. Beyond `last`, that one repeats.
  template <int N, class T>
  BALLAST_INLINE Pack<T, N> fetch(const T* data, uint32_t first, uint32_t last) const {
    Pack<T, N> pack;
    if (form == kScattered || first + (N - 1) > last) {
      uint32_t places[N];
      BALLAST_UNROLL
      for (int i = 0; i < N; ++i) places[i] = lesser(first + i, last);
      to_offsets(places);
      BALLAST_UNROLL
      for (int i = 0; i < N; ++i) pack.at[i] = data[places[i]];
      return pack;
    }
    uint32_t place[1] = {first};
    to_offsets(place);
    if (form == kAdjacent) return load<N>(data + place[0]);
    const T value = data[place[0]];
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i) pack.at[i] = value;
    return pack;
  }

 private:
  template <int N>
  BALLAST_INLINE void to_offsets(uint32_t (&indices)[N]) const {
    uint32_t sums[N] = {};
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = 0; axis + 1 < rank; ++axis) {
      BALLAST_UNROLL
      for (int i = 0; i < N; ++i) {
        const uint32_t rest = sizes[axis].quotient(indices[i]);
        sums[i] += (indices[i] - rest * sizes[axis].as_unsigned()) * strides[axis];
        indices[i] = rest;
      }
    }
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i) indices[i] = sums[i] + indices[i] * strides[rank - 1];
  }
};

}  // namespace ballast::detail
