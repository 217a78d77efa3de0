#pragma once

#include "support.h"

// Two examples of batch normalization with their exact results.

// A: one channel, with weight 2 and bias 0.5.
inline const Values kAx{1, 2, 4, 9};
inline const Values kAdy{1, -2, 0.5, 3};
inline const Values kAy{-1.446656, -0.797771, 0.5, 3.744427};
inline const Values kAdx{1.062976, -1.156895, -0.081111, 0.175030};

// R: one channel, with weight 1 and bias 0.
inline const Values kRx{1, 2, 3, 4};
inline const Values kRdy{1, 0, 0, 0};
inline const Values kRy{-1.341635, -0.447212, 0.447212, 1.341635};
inline const Values kRdx{0.268330, -0.357768, -0.089443, 0.178882};

// A one-channel layer with the given state, for data that `make` makes.
template <class Layer>
Layer with_state(Layer layer, const Maker& make, double weight = 1, double bias = 0, double mean = 0,
                 double variance = 1) {
  layer.to(make.device).to(wide_type(make.dtype));
  const std::array<std::pair<Tensor, double>, 4> settings{{{layer.weight, weight},
                                                           {layer.bias, bias},
                                                           {layer.running_mean, mean},
                                                           {layer.running_var, variance}}};
  for (const auto& [tensor, value] : settings) {
    if (tensor.defined()) tensor.fill_(value);
  }
  return layer;
}

// Forward and backward of a one-channel layer, with its parameters' gradients started afresh.
inline Pass run(Module& layer, const Maker& make, const Values& x, const Values& dy) {
  layer.zero_grad();
  return forward_backward([&](const Tensor& t) { return layer(t); }, make.column(x), make.column(dy));
}
