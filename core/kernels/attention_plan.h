#pragma once

#include <array>
#include <cstdint>

namespace ballast::detail {

// Where the matrices of an operand lie in its tensor, in elements.
struct HeadLayout {
  std::array<int64_t, 2> batch_strides{};  // of samples and of heads
  int64_t row_stride = 0;
  int64_t offset = 0;
};

struct AttentionPlan {
  enum Operand { kQuery, kKey, kValue, kMask, kOutput, kWeights, kOperands };

  std::array<int64_t, 2> batches;  // samples and heads
  int64_t queries, keys, depth, value_depth;
  std::array<HeadLayout, kOperands> layouts{};  // that of the weights is filled in later
  int64_t mask_key_stride = 0;
  bool packed = false;  // the query's tensor holds the keys and values too
  double scale = 1, dropout = 0;
  bool causal = false;
};

}  // namespace ballast::detail
