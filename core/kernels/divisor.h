#pragma once

#include <ballast/core/kernels/number.h>

namespace ballast::detail {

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
  // For a divisor below 2^31, where arithmetic in 32 bits is cheaper.
  BALLAST_INLINE int as_int() const { return static_cast<int>(value_); }
  BALLAST_INLINE unsigned as_unsigned() const { return static_cast<unsigned>(value_); }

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

// Splits off the fastest digit of a mixed-radix number below 2^31.
BALLAST_INLINE int take_digit(unsigned& number, const Divisor& radix) {
  const unsigned rest = radix.quotient(number);
  const unsigned digit = number - rest * radix.as_unsigned();
  number = rest;
  return static_cast<int>(digit);
}

}  // namespace ballast::detail
