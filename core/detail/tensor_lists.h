#pragma once

#include <ballast/core/tensor.h>

namespace ballast::detail {

// A clone of each that is defined, for a function that may overwrite its inputs.
inline Tensors copies_of(Tensors tensors) {
  for (Tensor& x : tensors) x = x.defined() ? x.clone() : x;
  return tensors;
}

inline Tensors without_names(const NamedTensors& named) {
  Tensors tensors;
  for (const auto& [name, x] : named) tensors.push_back(x);
  return tensors;
}

}  // namespace ballast::detail
