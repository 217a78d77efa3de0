#pragma once

#include <ballast/core/tensor.h>

namespace ballast::detail {

// Only views start inside a pack, and seldom, so a pass runs on aligned copies of them.
class AlignedCopies {
 public:
  // For tensors of this size.
  explicit AlignedCopies(int64_t bytes) : bytes_(bytes) {}
  AlignedCopies(const AlignedCopies&) = delete;
  AlignedCopies& operator=(const AlignedCopies&) = delete;
  ~AlignedCopies();

  // Each returns its argument if that will do.
  const void* input(const void* data);
  void* output(void* data);
  // After the pass.
  void write_back() const;

 private:
  void* fresh();

  int64_t bytes_;
  Tensors copies_;
  std::vector<std::pair<void*, const void*>> outputs_;  // each with its stand-in
};

}  // namespace ballast::detail
