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
  void step() { step_unless({}); }
  /// The same, unless `skip`, an int32 [] on the device, is not 0.
  void step_unless(const Tensor& skip);
  /// Throws if step() would.
  void check_step() const;
  /// Drops the parameters' gradients.
  void zero_grad();
  /// Goes back to step 0, with no momentum.
  void reset();
  /// Changes the rate that a group's schedule multiplies, also for graphs that are already captured.
  void set_lr(double lr, size_t group = 0);
  /// The number of steps so far. It waits for the device.
  int64_t steps() const { return static_cast<int64_t>(step_.item()); }

  /// Those of all groups, in the order they were added.
  Tensors parameters() const;
  /// Everything that later steps depend on, settings and schedules included, for a Checkpoint.
  virtual NamedTensors state() const;

 protected:
  /// Parameters that share their settings. `factors` is their schedule's table.
  struct Group {
    Tensors parameters;
    std::vector<NamedTensors> state;  // per parameter; it starts at zero
    Tensor settings;                  // float64: the rate, the weight decay, and then the optimizer's own
    Tensor factors;
  };

  /// `name` is for messages and the state's keys. It is not copied, so pass a literal.
  explicit Optimizer(const char* name) : name_(name) {}

  /// Adds parameters, each with the named buffers like it, and if `counted` then an int64 [] too.
  void add(const Tensors& parameters, const std::vector<double>& settings, const Schedule& schedule,
           const std::vector<std::string>& buffers, bool counted = false);
  /// Updates the members `active` of a group, under the rule of step_unless().
  virtual void update(const Group& group, const std::vector<size_t>& active, const Tensor& skip) = 0;

  /// steps() as an int64 [] on the device.
  const Tensor& step_count() const { return step_; }
  /// A schedule's table on the device.
  Tensor upload(const Schedule& schedule) const;

 private:
  const char* name_;
  std::vector<Group> groups_;
  Tensor step_;
};

}  // namespace ballast
