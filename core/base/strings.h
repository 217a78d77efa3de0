#pragma once

#include <ballast/core/base/message.h>

#include <array>
#include <charconv>
#include <cstdint>

namespace ballast::detail {

// The printed items, with `separator` between them.
template <class Items>
std::string list_text(const Items& items, const char* separator = ", ") {
  std::string all;
  const char* before = "";
  for (const auto& item : items) {
    all += text(before, item);
    before = separator;
  }
  return all;
}

// Only ASCII letters change, whatever the locale.
inline std::string lower_case(std::string word) {
  for (char& c : word) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return word;
}

// The shortest form that reads back as the same value.
inline std::string exact_text(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

// The low `count` bytes of `value`, the least first.
inline std::string little_endian_bytes(uint64_t value, int count) {
  std::string bytes;
  for (int i = 0; i < count; ++i) bytes += static_cast<char>(value >> 8 * i);
  return bytes;
}

}  // namespace ballast::detail
