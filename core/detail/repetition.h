#pragma once

#include <ballast/core/tensor.h>

namespace ballast::detail {

// The seed and the number of calls so far, as int64 [2] on the device.
Tensor random_state(Device device);

// The key of one random call: a copy of the state, which then advances.
Tensor next_random_key(Device device);

// A scope in which a forward pass is run for the first time or again, as recomputation and gradcheck need.
// The first run appends the keys of its random calls to `keys`; a repeat uses them again.
class Repetition {
 public:
  enum class Run { First, FirstWithoutUpdates, Repeat };

  Repetition(Run run, Tensors& keys);
  ~Repetition();
  Repetition(const Repetition&) = delete;
  Repetition& operator=(const Repetition&) = delete;

  // Whether running statistics may be updated now.
  static bool updates_allowed();

 private:
  friend Tensor next_random_key(Device device);
  static Tensor draw(Repetition* scope, Device device);

  Run run_;
  Tensors& keys_;
  size_t used_ = 0;
  Repetition* outer_;
};

}  // namespace ballast::detail
