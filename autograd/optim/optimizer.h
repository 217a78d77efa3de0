#pragma once

#include <ballast/autograd/optim/schedule.h>
#include <ballast/core/tensor.h>

namespace ballast {
namespace detail {
struct GroupUpdate;
class JointStep;
}  // namespace detail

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

  /// Those of all groups, in the order they were added.
  Tensors parameters() const;
  /// Everything that later steps depend on, settings and schedules included, for a Checkpoint.
  virtual NamedTensors state() const;

 private:
  friend class AdamW;
  friend class Muon;
  friend class SGD;
  friend class detail::JointStep;

  // Parameters that share their settings.
  struct Group {
    Tensors parameters;
    std::vector<NamedTensors> state;  // per parameter; it starts at zero
    Tensor settings;                  // float64: the rate, the weight decay, and then the optimizer's own
    Tensor factors;                   // of the schedule
  };

  explicit Optimizer(const char* name) : name_(name) {}
  // Adds parameters, each with the named buffers like it, and if `counted` then an int64 [] too.
  void add(const Tensors& parameters, const std::vector<double>& settings, const Schedule& schedule,
           const std::vector<std::string>& buffers, bool counted = false);
  Tensor upload(const Schedule& schedule) const;
  // Throws if step() would.
  void check_step() const;
  // Nothing changes if `skip`, an optional int32 [] on the device, is not 0.
  void step_unless(const Tensor& skip);
  virtual void update(const detail::GroupUpdate& group) = 0;

  const char* name_;
  std::vector<Group> groups_;
  Tensor step_;
};

}  // namespace ballast
