#pragma once

#include <ballast/autograd/optim/optimizer.h>

#include <array>

namespace ballast {

/// The defaults are PyTorch's. The rate at a step is `lr` times the schedule's factor.
struct AdamWOptions {
  double lr = 0.001;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0.01;  ///< the weight is multiplied by 1 - rate * weight_decay before each update
  Schedule schedule{};
};

/// Adam with decoupled weight decay, as in PyTorch. Each parameter counts its own updates.
class AdamW : public Optimizer {
 public:
  /// The parameters become group 0.
  explicit AdamW(const Tensors& parameters, const AdamWOptions& options = {});
  /// Adds parameters with options of their own.
  void add_group(const Tensors& parameters, const AdamWOptions& options);

 private:
  void update(const detail::GroupUpdate& group) override;
};

}  // namespace ballast
