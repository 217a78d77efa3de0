#pragma once

#include <ballast/autograd/convolution.h>
#include <ballast/layers/module.h>

namespace ballast {

/// conv2d() with its parameters, which start uniform within 1 / sqrt(fan-in) of 0.
class Conv2d : public Module {
 public:
  /// `kernel_size` is one number, or {height, width}.
  Conv2d(int64_t in_channels, int64_t out_channels, Size2 kernel_size, const Conv2dOptions& options = {});

  Tensor forward(const Tensor& x) override { return conv2d(x, weight, bias, options_); }
  /// Those that it was made with.
  const Conv2dOptions& options() const { return options_; }

  Tensor weight;  ///< [out_channels, in_channels / groups, height, width]
  Tensor bias;    ///< [out_channels], or undefined

 protected:
  void members(Members& list) override;
  void initialize() override;

 private:
  Conv2dOptions options_;
};

}  // namespace ballast
