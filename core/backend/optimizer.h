#pragma once

#include <ballast/core/backend/backend.h>

namespace ballast::detail {

// base * factors[step], holding the last factor. It lives on the device, so that a replayed step follows it.
struct Scheduled {
  Tensor base;     // float64 []
  Tensor factors;  // float64 [steps]
  Tensor step;     // int64 []
};

struct SgdStep {
  Tensors weights;  // of one type
  Tensors gradients;
  Tensors velocities;  // undefined without momentum
  Scheduled rate;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct MuonStep {
  Tensor weight;
  Tensor gradient;
  Tensor velocity;
  Tensor direction;  // in the type of the iteration
  Tensor squares;    // float64 [2]: the squared norms of the direction and of the weight
  Scheduled rate;
  Tensor rescale;  // float64 [steps]: the weight's norm is reset at steps where this is not 0
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct OptimizerBackend {
  virtual void increment(const Tensor& counter) const = 0;
  virtual void sgd(const SgdStep& step) const = 0;
  // Updates the velocity, and writes the squares and the direction scaled to norm 1.
  virtual void muon_direction(const MuonStep& step) const = 0;
  virtual void muon_update(const MuonStep& step) const = 0;

  static const OptimizerBackend& cpu();
  static const OptimizerBackend& cuda();
};

}  // namespace ballast::detail
