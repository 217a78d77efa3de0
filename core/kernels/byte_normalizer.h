#pragma once

#include <ballast/core/data/augmentation.h>
#include <ballast/core/data/pixel_format.h>
#include <ballast/core/kernels/number.h>

namespace ballast::detail {

// A PixelFormat as a kernel applies it, in the type A.
template <class A>
class ByteNormalizer {
 public:
  ByteNormalizer() = default;
  explicit ByteNormalizer(const PixelFormat& format) {
    for (int c = 0; c < kMaxImageChannels; ++c) {
      mean_[c] = A(format.mean[c % format.mean.size()]);
      inverse_stddev_[c] = A(1 / format.stddev[c % format.stddev.size()]);
    }
  }

  // `level` is from 0 to 255.
  BALLAST_INLINE A operator()(A level, int64_t channel) const {
    return (level * (A(1) / 255) - mean_[channel]) * inverse_stddev_[channel];
  }

 private:
  A mean_[kMaxImageChannels]{}, inverse_stddev_[kMaxImageChannels]{};
};

}  // namespace ballast::detail
