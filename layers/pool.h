#pragma once

#include <ballast/autograd/pool.h>
#include <ballast/layers/module.h>

// The functions of autograd/pool.h as layers, and Flatten: the ways from maps to vectors.
namespace ballast {

/// max_pool2d() as a layer. The stride is by default the window's size.
class MaxPool2d : public Module {
 public:
  explicit MaxPool2d(Size2 window, const Pool2dOptions& options = {}) : window_(window), options_(options) {}
  Tensor forward(const Tensor& x) override { return max_pool2d(x, window_, options_); }

 private:
  Size2 window_;
  Pool2dOptions options_;
};

/// avg_pool2d() as a layer. The stride is by default the window's size.
class AvgPool2d : public Module {
 public:
  explicit AvgPool2d(Size2 window, const Pool2dOptions& options = {}) : window_(window), options_(options) {}
  Tensor forward(const Tensor& x) override { return avg_pool2d(x, window_, options_); }

 private:
  Size2 window_;
  Pool2dOptions options_;
};

/// global_max_pool() as a layer: [N, C, ...] to [N, C].
struct GlobalMaxPool : Module {
  Tensor forward(const Tensor& x) override { return global_max_pool(x); }
};

/// global_avg_pool() as a layer: [N, C, ...] to [N, C].
struct GlobalAvgPool : Module {
  Tensor forward(const Tensor& x) override { return global_avg_pool(x); }
};

/// [N, ...] to [N, everything else], in logical order.
struct Flatten : Module {
  Tensor forward(const Tensor& x) override { return x.reshape({x.size(0), x.shape().numel(1)}); }
};

}  // namespace ballast
