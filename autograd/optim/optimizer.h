#pragma once

#include <ballast/autograd/optim/schedule.h>
#include <ballast/core/tensor.h>

namespace ballast {

/// What all optimizers share. Parameters are float32 or float64, and on their final device. The step count
/// and the rates live there too, so step() can be captured in a Graph.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// Updates every parameter that has a gradient, and advances the schedules.
  void step();
  /// Drops the parameters' gradients.
  void zero_grad();
  /// Goes back to step 0, with no momentum.
  void reset();
  /// Changes the rate that a group's schedule multiplies, also for graphs that are already captured.
  void set_lr(double lr, size_t group = 0);
  /// The number of steps so far. It waits for the device.
  int64_t steps() const { return static_cast<int64_t>(step_.item()); }

 protected:
  struct Group {
    Tensors parameters;
    std::vector<Tensors> state;  // per parameter: buffers like it, which start at zero
    Tensor lr;
    Tensor factors;
  };

  explicit Optimizer(const char* name) : name_(name) {}
  /// Adds parameters, each with `buffers` state tensors.
  void add(const Tensors& parameters, double lr, const Schedule& schedule, int buffers);
  /// Updates the members `active` of group number `index`.
  virtual void update(size_t index, const Group& group, const std::vector<size_t>& active) = 0;

  const Tensor& step_count() const { return step_; }
  /// A schedule's table on the device.
  Tensor upload(const Schedule& schedule) const;

 private:
  const char* name_;
  std::vector<Group> groups_;
  Tensor step_;
};

}  // namespace ballast
