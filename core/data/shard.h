#pragma once

#include <cstdint>

namespace ballast {

/// One of `count` near-equal slices of every batch: the share of one rank.
struct Shard {
  int64_t index = 0;
  int64_t count = 1;

  /// Where this slice of `total` items starts, how many it has, and what fraction of them that is.
  int64_t first(int64_t total) const { return total * index / count; }
  int64_t size(int64_t total) const { return total * (index + 1) / count - first(total); }
  double share(int64_t total) const { return static_cast<double>(size(total)) / static_cast<double>(total); }
};

}  // namespace ballast
