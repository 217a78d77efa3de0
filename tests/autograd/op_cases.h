#pragma once

#include "support.h"

// Seeded random sizes. Small ones suit a gradient check; large ones reach the packed and multi-block kernels.
class Draw {
 public:
  Draw(uint64_t seed, bool large) : random_(seed), large_(large) { manual_seed(seed); }

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  int64_t size() {
    return large_ ? (between(0, 1) == 0 ? 8 * between(1, 3) : between(3, 23)) : between(2, 4);
  }
  // [N, C, ...] with at least `side` along each spatial axis.
  Shape shape(int rank, int64_t side = 1);
  Shape any_shape() { return shape(static_cast<int>(between(2, 5))); }

 private:
  std::mt19937_64 random_;
  bool large_;
};

// One row of the table that drives the gradient check, and the comparison of types, layouts and devices.
struct OpCase {
  std::string name;
  std::function<Tensors(Draw&)> inputs;  // float64 or integer, on the CPU
  std::function<Tensor(const Tensors&)> run;
  size_t data_inputs = 1;  // these come first, and take the type under test; the others take its wide type
};

const std::vector<OpCase>& op_cases();
