#pragma once

#include <ballast/core/backend/backend.h>
#include <ballast/core/tensor.h>

#include <array>

namespace ballast::detail {

// Places in a group's settings.
enum Setting { kLr, kWeightDecay, kMomentum, kNesterov, kBeta2 = kNesterov, kEps };

// A group's numbers. They live on the device, so that a replayed step follows them.
struct GroupScalars {
  Tensor settings;  // float64
  Tensor factors;   // float64 [steps]: the rate is lr * factors[step], holding the last factor
  Tensor step;      // int64 []
  Tensor skip;      // optional int32 []: unless it is 0, nothing changes
};

// Those of a group's parameters that have a gradient. They have one type.
struct GroupUpdate {
  Tensors weights{};
  Tensors gradients{};
  std::array<Tensors, 3> state{};  // undefined where the optimizer keeps less
  GroupScalars scalars;

  Device device() const { return scalars.step.device(); }
};

struct MuonStep {
  Tensor weight;
  Tensor gradient;
  Tensor velocity;
  Tensor direction;  // in the type of the iteration
  Tensor squares;    // float64 [2]: the squared norms of the direction and of the weight
  GroupScalars group;
  Tensor rescale;  // float64 [steps]: the weight's norm is reset at steps where this is not 0
};

struct OptimizerBackend {
  // Adds 1 to each of the int64 counters, unless the step is skipped.
  virtual void count_step(const Tensors& counters, const Tensor& skip) const = 0;
  // The state is the velocity, unless there is no momentum.
  virtual void sgd(const GroupUpdate& group) const = 0;
  // The state is both averages, and an int64 count of the weight's updates.
  virtual void adamw(const GroupUpdate& group) const = 0;
  // Updates the velocity, and writes the squares and the direction scaled to norm 1.
  virtual void muon_direction(const MuonStep& step) const = 0;
  virtual void muon_update(const MuonStep& step) const = 0;

  static const OptimizerBackend& cpu();
  static const OptimizerBackend& cuda();
};

}  // namespace ballast::detail
