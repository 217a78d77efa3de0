#pragma once

#include <ballast/core/ops/launch.h>

namespace ballast::detail {

// Converts between any two types. `target` repeats no element.
struct Copy {
  Shape shape;
  Strided target, source;

  template <class Exec>
  void run() const;
};

struct Fill {
  Tensor x;
  double value;

  template <class Exec>
  void run() const;
};

// Writes 0, 1, 2, ... to an int64 tensor.
struct CountUp {
  Tensor x;

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/map.h>
#include <ballast/core/kernels/transpose.h>
#include <ballast/core/kernels/words.h>

#include <limits>

namespace ballast::detail {

template <class To>
struct Conversion {
  using Range = std::numeric_limits<std::conditional_t<std::is_integral_v<To>, To, int>>;
  static constexpr auto kLowest = Range::min(), kHighest = Range::max();

  template <class From>
  BALLAST_INLINE To operator()(From value, From /*unused*/) const {
    if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
      // Out of range, a cast is undefined and differs between devices. Saturate, and take NaN as 0.
      const double wide = widen(value);
      if (wide >= static_cast<double>(kHighest)) return kHighest;
      return wide == wide ? static_cast<To>(greater(wide, static_cast<double>(kLowest))) : To{0};
    } else {
      return convert<To>(value);
    }
  }
};

template <class T>
struct FillPacks {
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

struct OwnIndex {
  int64_t* out;
  BALLAST_INLINE void operator()(int64_t i) const { out[i] = i; }
};

struct Unchanged {
  template <class V>
  BALLAST_INLINE V operator()(V value, V /*unused*/) const {
    return value;
  }
};

template <class Exec>
void move_words(const Walk& walk, const Strided& target, const Strided& source) {
  with_word(target.tensor.dtype(), [&]<class Word>(Word) {
    const Word* from = static_cast<const Word*>(read_bytes(source.tensor)) + source.offset;
    Word* to = static_cast<Word*>(write_bytes(target.tensor)) + target.offset;
    if (walk.dense()) return map_dense<Exec, false>(walk.count(), to, from, from, Unchanged{});
    if (const auto matrices = Transposition::of(walk); matrices && Transposer<Exec>::run(*matrices, to, from))
      return;
    if (!map_packs<Exec, false>(walk, to, from, from, Unchanged{}))
      map_strided<Exec, false>(walk, to, from, from, Unchanged{});
  });
}

template <class Exec>
void Copy::run() const {
  // From here on, a second pass costs less than scattered accesses to single elements.
  constexpr int64_t kLarge = 1 << 20;
  const Tensor& x = source.tensor;
  if (shape.numel() == 0) return;
  const Walk walk(shape, target.strides, source.strides, source.strides);
  if (target.tensor.dtype() == x.dtype()) return move_words<Exec>(walk, target, source);
  if (!walk.dense() && shape.numel() >= kLarge && shape.numel() >= x.numel()) {
    const Tensor converted = empty(x.shape(), {target.tensor.dtype(), x.device(), x.layout()});
    Copy{x.shape(), strided(converted), strided(x)}.template run<Exec>();
    return move_words<Exec>(walk, target, {converted, source.strides, source.offset});
  }
  with_any_type(target.tensor.dtype(), [&]<class To>(To) {
    with_any_type(x.dtype(), [&]<class From>(From) {
      if constexpr (!std::is_same_v<To, From>) {
        const From* from = read<From>(x) + source.offset;
        To* to = write<To>(target.tensor) + target.offset;
        if (walk.dense()) return map_dense<Exec, false>(walk.count(), to, from, from, Conversion<To>{});
        map_strided<Exec, false>(walk, to, from, from, Conversion<To>{});
      }
    });
  });
}

template <class Exec>
void Fill::run() const {
  with_any_type(x.dtype(), [&]<class T>(T) {
    Exec::for_each(ceil_div(x.numel(), kPackSize<T>),
                   FillPacks<T>{write<T>(x), x.numel(), convert<T>(value)});
  });
}

template <class Exec>
void CountUp::run() const {
  Exec::for_each(x.numel(), OwnIndex{write<int64_t>(x)});
}

}  // namespace ballast::detail
#endif
