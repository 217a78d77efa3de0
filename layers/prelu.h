#pragma once

#include <ballast/autograd/prelu.h>
#include <ballast/layers/module.h>

namespace ballast {

/// For PReLU. Every slope starts at `init`.
struct PReLUOptions {
  double init = 0.25;
  AtZero at_zero = AtZero::Negative;
};

/// prelu() with its slopes.
class PReLU : public Module {
 public:
  /// One slope, or one per channel.
  explicit PReLU(int64_t num_parameters = 1, const PReLUOptions& options = {})
      : PReLU(Shape{num_parameters}, options) {}
  /// One slope per element: `shape` is the input's, with or without its batch axis.
  explicit PReLU(const Shape& shape, const PReLUOptions& options = {});

  Tensor forward(const Tensor& x) override { return prelu(x, weight, at_zero); }

  Tensor weight;  ///< the slopes
  AtZero at_zero;

 protected:
  void members(Members& list) override { list.parameter("weight", weight); }
  void initialize() override { weight.fill_(init_); }

 private:
  double init_;
};

}  // namespace ballast
