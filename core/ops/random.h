#pragma once

#include <ballast/core/ops/launch.h>

namespace ballast::detail {

// With parameters (low, high), (mean, stddev) and (low, high).
enum class Distribution { Uniform, Normal, Integer };

// A state or key is int64 [2]: the seed and the number of the call.
struct RestartRandom {
  Tensor state;
  uint64_t seed;

  template <class Exec>
  void run() const;
};

struct AdvanceRandom {
  Tensor state, key;

  template <class Exec>
  void run() const;
};

struct RandomFill {
  Tensor x, key;
  Distribution distribution;
  double a, b;

  template <class Exec>
  void run() const;
};

// Dropout. `y` may be `x`. With a key it draws, and notes in `mask`, if that is defined, a bit for each value
// that it kept, in memory order. With no key it follows the mask.
struct RandomDrop {
  Tensor y, mask, x, key;
  double p;

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/philox.h>
#include <ballast/core/kernels/words.h>

namespace ballast::detail {

struct SetSeed {
  int64_t* state;
  uint64_t seed;

  BALLAST_INLINE void operator()(int64_t /*only*/) const {
    state[0] = static_cast<int64_t>(seed);
    state[1] = 0;
  }
};

struct TakeKey {
  int64_t* state;
  int64_t* key;

  BALLAST_INLINE void operator()(int64_t /*only*/) const {
    key[0] = state[0];
    key[1] = state[1]++;
  }
};

template <class T>
struct DrawValue {
  T* out;
  const int64_t* key;
  Distribution distribution;
  double a, b;

  BALLAST_INLINE void operator()(int64_t i) const {
    const RandomBits bits = philox(key[0], key[1], i);
    if (distribution == Distribution::Normal) {
      out[i] =
          convert<T>(a + b * std::sqrt(-2 * std::log(1 - bits.unit(0))) * std::cos(2 * M_PI * bits.unit(1)));
    } else if (distribution == Distribution::Integer) {
      out[i] = convert<T>(a + std::floor(bits.unit(0) * (b - a)));
    } else {
      const T value = convert<T>(a + bits.unit(0) * (b - a));
      out[i] = convert<double>(value) < b ? value : convert<T>(a);  // rounding must not reach the open end
    }
  }
};

// A call takes the eight values of one byte of the mask.
template <class T, bool kDraws>
struct Drop {
  static constexpr int N = kPackSize<T>;
  T* y;
  uint8_t* mask;
  const T* x;
  const int64_t* key;
  int64_t count;
  Divisor channels, pixels;  // both 1, unless the layout is channels-last
  int64_t threshold;
  Wide<T> gain;
  // The logical indices of a call are below 2^31, and `pixels` apart.
  bool evenly_spaced = count <= INT32_MAX && (channels.value() == 1 || channels.value() % 8 == 0);

  // A value's draw follows from its logical index, so that it is the same in both layouts.
  BALLAST_INLINE uint32_t draw(int64_t first) const {
    const uint64_t seed = key[0];
    const uint64_t stream = key[1];
    const auto keeps = [&](uint64_t index) {
      return philox(seed, stream, index).word[0] >= uint32_t(threshold);
    };
    uint32_t kept = 0;
    if (evenly_spaced) {
      const auto depth = channels.as_unsigned();
      const auto area = pixels.as_unsigned();
      const uint32_t pixel = channels.quotient(uint32_t(first));
      const uint32_t image = pixels.quotient(pixel);
      const uint32_t start = (image * (depth - 1) + uint32_t(first) - pixel * depth) * area + pixel;
      BALLAST_UNROLL
      for (uint32_t i = 0; i < 8; ++i) kept |= keeps(start + i * area) ? 1U << i : 0;
    } else {
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (int i = 0; i < 8; ++i) {
        const auto [pixel, channel] = channels.divide(first + i);
        const auto [image, within] = pixels.divide(pixel);
        kept |= keeps((image * channels.value() + channel) * pixels.value() + within) ? 1U << i : 0;
      }
    }
    return threshold >> 32 != 0 ? 0 : kept;
  }

  BALLAST_INLINE void operator()(int64_t byte) const {
    const int64_t first = 8 * byte;
    const bool whole = first + 8 <= count && aligned(x, y);
    Pack<T, N> packs[8 / N] = {};
    BALLAST_UNROLL
    for (int j = 0; j < 8 / N; ++j) {
      if (whole) packs[j] = load<N>(x + first + j * N);
    }
    const uint32_t kept = kDraws ? draw(first) : mask[byte];
    if (kDraws && mask != nullptr) mask[byte] = static_cast<uint8_t>(kept);
    const auto factor = [&](int i) { return (kept >> i & 1) != 0 ? gain : 0; };
    if (!whole) {
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (int i = 0; i < lesser<int64_t>(8, count - first); ++i)
        y[first + i] = convert<T>(widen(x[first + i]) * factor(i));
      return;
    }
    BALLAST_UNROLL
    for (int j = 0; j < 8 / N; ++j) {
      Wide<T> values[N];
      widen_pack(packs[j], values);
      BALLAST_UNROLL
      for (int i = 0; i < N; ++i) values[i] *= factor(j * N + i);
      store(y + first + j * N, narrow<T>(values));
    }
  }
};

template <class Exec>
void RestartRandom::run() const {
  Exec::for_each(1, SetSeed{write<int64_t>(state), seed});
}

template <class Exec>
void AdvanceRandom::run() const {
  Exec::for_each(1, TakeKey{write<int64_t>(state), write<int64_t>(key)});
}

template <class Exec>
void RandomFill::run() const {
  with_any_type(x.dtype(), [&]<class T>(T) {
    Exec::for_each(x.numel(), DrawValue<T>{write<T>(x), read<int64_t>(key), distribution, a, b});
  });
}

template <class Exec>
void RandomDrop::run() const {
  const bool last = x.layout() == Layout::ChannelsLast && !layouts_coincide(x.shape());
  with_float_type(x.dtype(), [&]<class T>(T) {
    const auto drop = [&]<bool kDraws>(std::bool_constant<kDraws>, uint8_t* bits) {
      Exec::for_each(ceil_div(x.numel(), 8),
                     Drop<T, kDraws>{write<T>(y), bits, read<T>(x), read<int64_t>(key), x.numel(),
                                     Divisor(last ? x.size(1) : 1), Divisor(last ? x.shape().numel(2) : 1),
                                     static_cast<int64_t>(p * 0x1p32), Wide<T>(1 / (1 - p))});
    };
    if (key.defined()) return drop(std::true_type{}, write<uint8_t>(mask));
    drop(std::false_type{}, const_cast<uint8_t*>(read<uint8_t>(mask)));
  });
}

}  // namespace ballast::detail
#endif
