#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <utility>
#include <vector>

namespace ballast {

/// The most axes that a tensor can have.
constexpr int kMaxRank = 8;

/// The sizes of a tensor's axes, always in the logical order N, C, then the spatial axes.
class Shape : public std::vector<int64_t> {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : vector(sizes) {}
  Shape(std::vector<int64_t> sizes) : vector(std::move(sizes)) {}

  /// The number of axes.
  int rank() const { return static_cast<int>(size()); }
  /// The product of the sizes from axis `first` on.
  int64_t numel(int first = 0) const;
};

/// The order of the elements in memory. Below rank 3 there is only ChannelsFirst.
enum class Layout { ChannelsFirst, ChannelsLast };

/// A height and a width. A single number sets both.
struct Size2 {
  int64_t height;
  int64_t width;

  constexpr Size2(int64_t both = 0) : height(both), width(both) {}
  constexpr Size2(int64_t rows, int64_t columns) : height(rows), width(columns) {}
  bool operator==(const Size2&) const = default;
};

/// These print as "[2, 3]", "channels-last" and "3x5".
std::ostream& operator<<(std::ostream& out, const Shape& shape);
std::ostream& operator<<(std::ostream& out, Layout layout);
std::ostream& operator<<(std::ostream& out, Size2 size);

}  // namespace ballast
