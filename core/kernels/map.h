#pragma once

#include <ballast/core/kernels/walk.h>
#include <ballast/core/runtime/launch_count.h>

// The loops under elementwise kernels: over adjacent elements, over strided ones, and over packs of those.
namespace ballast::detail {

// out[i] = f(left[i], right[i]), a pack per call where the addresses allow it. `right` is read if kBoth.
template <class Out, class In, bool kBoth, class F>
struct DenseMap {
  static constexpr int kPack = lesser(kPackSize<Out>, kPackSize<In>);

  Out* out;
  const In* left;
  const In* right;
  int64_t count;
  F f;

  BALLAST_INLINE void operator()(int64_t pack) const {
    const int64_t first = pack * kPack;
    if (first + kPack <= count && aligned(out, left, right)) {
      const auto x = load<kPack>(left + first);
      const auto y = kBoth ? load<kPack>(right + first) : x;
      Pack<Out, kPack> result;
      BALLAST_UNROLL
      for (int i = 0; i < kPack; ++i) result.at[i] = f(x.at[i], y.at[i]);
      store(out + first, result);
    } else {
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (int64_t i = first; i < lesser(first + kPack, count); ++i)
        out[i] = f(left[i], kBoth ? right[i] : left[i]);
    }
  }
};

template <class Exec, bool kBoth, class Out, class In, class F>
void map_dense(int64_t count, Out* out, const In* left, const In* right, F f) {
  using Map = DenseMap<Out, In, kBoth, F>;
  if constexpr (Exec::kVectorizes) {
    Exec::template for_each_element<In>(count,
                                        [=](int64_t i) { out[i] = f(left[i], kBoth ? right[i] : left[i]); });
  } else {
    Exec::for_each(ceil_div(count, Map::kPack), Map{out, left, right, count, f});
  }
}

// A function of wide numbers, as one of elements.
template <class T, class F>
struct OnElements {
  F f;
  BALLAST_INLINE T operator()(T x, T y) const { return convert<T>(f(widen(x), widen(y))); }
};

// As map_dense(), where f takes and gives the wide type.
template <class Exec, bool kBoth, class T, class F>
void map_wide(int64_t count, T* out, const T* left, const T* right, F f) {
  if constexpr (Exec::kVectorizes && std::is_same_v<Wide<T>, float>) {
    Exec::template map_floats<kBoth>(count, out, left, right, f);
  } else {
    map_dense<Exec, kBoth>(count, out, left, right, OnElements<T, F>{f});
  }
}

// out = f(left, right), where each has strides of its own. `right` is read if kBoth.
template <class Out, class In, bool kBoth, class F>
struct StridedMap {
  Out* out;
  const In* left;
  const In* right;
  Walk walk;
  F f;

  BALLAST_INLINE void operator()(int64_t index) const {
    const auto offset = walk.offsets(index);
    const In x = left[offset.at[1]];
    out[offset.at[0]] = f(x, kBoth ? right[offset.at[2]] : x);
  }

  // For a CPU: a whole line along the fastest axis, which saves the divisions.
  void operator()(int64_t line, Solo /*team*/) const {
    const int64_t length = walk.sizes[0].value();
    const auto offset = walk.offsets(line * length);
    Out* to = out + offset.at[0];
    const In* x = left + offset.at[1];
    const In* y = right + offset.at[2];
    const int64_t* steps = walk.strides[0];
    const F own = f;
    const auto loop = [&](auto to_by, auto x_by, auto y_by) {
      for (int64_t i = 0; i < length; ++i)
        to[i * to_by] = own(x[i * x_by], kBoth ? y[i * y_by] : x[i * x_by]);
    };
    // Steps that the compiler knows make vector loops.
    if constexpr (sizeof(In) == 4 && std::is_same_v<Out, In>) {
      constexpr std::integral_constant<int, 0> kStill;
      constexpr std::integral_constant<int, 1> kNext;
      if (steps[0] == 1 && steps[1] == 1 && steps[2] == 1) return loop(kNext, kNext, kNext);
      if (steps[0] == 1 && steps[1] == kBoth && steps[2] == 0)
        return loop(kNext, std::integral_constant<int, kBoth>{}, kStill);
    }
    loop(steps[0], steps[1], steps[2]);
  }
};

// An element at a time, for any walk that is not empty.
template <class Exec, bool kBoth, class Out, class In, class F>
void map_strided(const Walk& walk, Out* out, const In* left, const In* right, F f) {
  const StridedMap<Out, In, kBoth, F> map{out, left, right, walk, f};
  if constexpr (Exec::kVectorizes) {
    Exec::for_each_team(walk.count() / walk.sizes[0].value(), walk.sizes[0].value(), map);
  } else {
    Exec::for_each(walk.count(), map);
  }
}

// Here f takes and gives packs.
template <class T, bool kBoth, class F>
struct PackedMap {
  static constexpr int N = kPackSize<T>;
  T* out;
  const T* left;
  const T* right;
  PackWalk left_walk, right_walk;
  uint32_t last;
  F f;

  BALLAST_INLINE void operator()(int64_t pack) const {
    const uint32_t first = static_cast<uint32_t>(pack) * N;
    const auto x = left_walk.fetch<N>(left, first, last);
    const Pack<T, N> result = f(x, kBoth ? right_walk.fetch<N>(right, first, last) : x);
    if (first + (N - 1) <= last) return store(out + first, result);
    BALLAST_UNROLL
    for (int i = 0; i < N; ++i) {
      if (first + i <= last) out[first + i] = result.at[i];
    }
  }
};

// A pack of the output at a time, whatever the strides of the inputs. Returns false, having done nothing,
// unless the output is dense and the executor wants packs.
template <class Exec, bool kBoth, class T, class F>
bool map_packs(const Walk& walk, T* out, const T* left, const T* right, F f) {
  constexpr int N = kPackSize<T>;
  if constexpr (Exec::kVectorizes || N == 1) {
    return false;
  } else {
    if (!walk.dense(0) || !walk.small() || !aligned(out)) return false;
    static LaunchCounter launches("packed map");
    launches.add();
    Exec::for_each(ceil_div(walk.count(), N), PackedMap<T, kBoth, F>{out,
                                                                     left,
                                                                     right,
                                                                     {walk, 1, N, aligned(left)},
                                                                     {walk, 2, N, aligned(right)},
                                                                     uint32_t(walk.count() - 1),
                                                                     f});
    return true;
  }
}

}  // namespace ballast::detail
