#pragma once

#include <ballast/autograd/dropout.h>
#include <ballast/layers/module.h>

namespace ballast {

/// dropout() as a layer. After eval() it passes its input through.
struct Dropout : Module {
  explicit Dropout(double probability = 0.5) : p(probability) {}
  Tensor forward(const Tensor& x) override { return dropout(x, p, training()); }

  double p;
};

}  // namespace ballast
