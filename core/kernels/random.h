#pragma once

#include <ballast/core/backend/random.h>
#include <ballast/core/kernels/philox.h>

namespace ballast::detail {

struct RestartRandom {
  int64_t* state;
  uint64_t seed;

  BALLAST_INLINE void operator()(int64_t /*only*/) const {
    state[0] = static_cast<int64_t>(seed);
    state[1] = 0;
  }
};

struct AdvanceRandom {
  int64_t* state;
  int64_t* key;

  BALLAST_INLINE void operator()(int64_t /*only*/) const {
    key[0] = state[0];
    key[1] = state[1]++;
  }
};

template <class T>
struct RandomFill {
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

template <class T>
struct Drop {
  T* y;
  const T* x;
  const int64_t* key;
  Divisor channels, pixels;  // both 1, unless the layout is channels-last
  int64_t threshold;
  Wide<T> gain;

  BALLAST_INLINE void operator()(int64_t i) const {
    const auto [pixel, channel] = channels.divide(i);
    const auto [image, within] = pixels.divide(pixel);
    const int64_t logical = (image * channels.value() + channel) * pixels.value() + within;
    y[i] = convert<T>(widen(x[i]) * (philox(key[0], key[1], logical).word[0] >= threshold ? gain : 0));
  }
};

template <class Exec>
struct RandomKernels final : RandomBackend {
  void restart(const Tensor& state, uint64_t seed) const override {
    Exec::for_each(1, RestartRandom{write<int64_t>(state), seed});
  }

  void advance(const Tensor& state, const Tensor& key) const override {
    Exec::for_each(1, AdvanceRandom{write<int64_t>(state), write<int64_t>(key)});
  }

  void drop(const Tensor& y, const Tensor& x, const Tensor& key, double p) const override {
    const bool last = x.layout() == Layout::ChannelsLast;
    with_float_type(x.dtype(), [&]<class T>(T) {
      Exec::for_each(x.numel(), Drop<T>{write<T>(y), read<T>(x), read<int64_t>(key),
                                        Divisor(last ? x.size(1) : 1), Divisor(last ? x.shape().numel(2) : 1),
                                        static_cast<int64_t>(p * 0x1p32), Wide<T>(1 / (1 - p))});
    });
  }

  void fill(const Tensor& x, const Tensor& key, Distribution distribution, double a,
            double b) const override {
    with_any_type(x.dtype(), [&]<class T>(T) {
      Exec::for_each(x.numel(), RandomFill<T>{write<T>(x), read<int64_t>(key), distribution, a, b});
    });
  }
};

}  // namespace ballast::detail
