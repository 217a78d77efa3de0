#pragma once

#include <ballast/autograd/normalize.h>
#include <ballast/layers/module.h>

namespace ballast {

/// normalize() as a layer.
class Normalize : public Module {
 public:
  explicit Normalize(const NormalizeOptions& options = {});

  Tensor forward(const Tensor& x) override { return normalize(x, options_); }
  const NormalizeOptions& options() const { return options_; }

 private:
  NormalizeOptions options_;
};

}  // namespace ballast
