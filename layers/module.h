#pragma once

#include <ballast/core/tensor.h>

#include <functional>
#include <string>

namespace ballast {

class Module;

/// Collects what a module holds, under the names that become its state's keys. Undefined tensors are skipped.
class Members {
 public:
  /// A tensor that optimizers update, as long as it requires a gradient.
  void parameter(const std::string& name, const Tensor& x);
  /// A tensor that is only moved, saved and loaded with the module.
  void buffer(const std::string& name, const Tensor& x);
  /// A child, whose keys get the prefix "name.", or none if the name is empty.
  void module(const std::string& name, Module& child) { children_.emplace_back(name, &child); }

 private:
  friend class Module;
  NamedTensors parameters_;
  NamedTensors buffers_;
  std::vector<std::pair<std::string, Module*>> children_;
};

/// A function with state. A subclass defines forward(), and lists what it holds in members(). Modules can be
/// moved but not copied; they start in training mode, in float32, on the CPU.
class Module {
 public:
  Module() = default;
  Module(Module&&) = default;
  Module& operator=(Module&&) = default;
  virtual ~Module() = default;

  /// The module's function, for a subclass to define.
  virtual Tensor forward(const Tensor& x) = 0;
  /// Calls forward(), and lets summary() see the output's shape.
  Tensor operator()(const Tensor& x);

  /// Those of this module and its children, with PyTorch's keys. A shared tensor is listed once.
  NamedTensors named_parameters() { return collect(true, false); }
  NamedTensors named_buffers() { return collect(false, true); }
  /// Parameters and buffers together.
  NamedTensors state() { return collect(true, true); }
  /// named_parameters() without the names, for an optimizer. Those that do not learn are listed too.
  Tensors parameters();
  /// Calls `visit` with this module and every one below it, parents first, and with the prefix of its keys.
  void for_each_module(const std::function<void(const std::string& prefix, Module&)>& visit);

  /// Moves the state, so that existing handles to it follow. Gradients are dropped.
  Module& to(Device device);
  /// Float32 or Float64. For half precision keep float32 state, and give the module half-precision input.
  Module& to(DType dtype);
  /// Lays out convolution filters like the input that they will meet, so that no call has to reorder them.
  Module& to(Layout layout);

  /// Whether it is in training mode.
  bool training() const { return training_; }
  /// Sets the mode of this module and its children.
  void train(bool on = true);
  /// Sets inference mode. It does not stop a Tape from recording.
  void eval() { train(false); }
  /// Drops the parameters' gradients.
  void zero_grad();
  /// Sets whether the parameters learn.
  void requires_grad_(bool wanted = true);
  /// Gives this module and its children fresh initial values, in the same memory.
  void reset_parameters();

 protected:
  /// Lists this module's own parameters, buffers and children.
  virtual void members(Members& /*list*/) {}
  /// Sets this module's own tensors to their initial values, after those of its children.
  virtual void initialize() {}

 private:
  Members own_members();
  NamedTensors collect(bool parameters, bool buffers);
  void walk(const std::string& prefix, const std::function<void(const std::string&, Module&)>& visit);
  Module& convert(const std::function<TensorOptions(const Tensor&)>& wanted);

  bool training_ = true;
};

}  // namespace ballast
