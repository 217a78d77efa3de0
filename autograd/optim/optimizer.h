#pragma once

#include <ballast/autograd/optim/schedule.h>
#include <ballast/core/tensor.h>

#include <map>
#include <optional>

namespace ballast {
namespace detail {
struct GroupUpdate;
class FusedOptimizer;
class JointStep;
}  // namespace detail

/// The options of a group of parameters. Those that are left out come from the group's optimizer.
struct GroupOptions {
  std::optional<double> lr{};                ///< The base learning rate, which the schedule multiplies.
  std::optional<double> weight_decay{};      ///< Coupled or decoupled, as the optimizer defines it.
  std::optional<Schedule> schedule{};        ///< Follows the optimizer's step count, which all groups share.
  std::map<std::string, double> settings{};  ///< The optimizer's own settings, such as `{{"momentum", 0.5}}`.
};

/// What all optimizers share. Parameters are float32 or float64, and on their final device. The step count
/// and the rates live there too, so step() can be captured in a Graph.
///
/// A subclass names its buffers and defines update(). Groups, schedules, loss scaling, capture and
/// checkpoints then work as they do for the built-in optimizers.
class Optimizer {
 public:
  /// Frees the buffers. The parameters and their gradients stay as they are.
  virtual ~Optimizer() = default;
  /// Takes over the groups and their state. An optimizer cannot be copied.
  Optimizer(Optimizer&&) = default;
  /// Replaces this optimizer's groups and state by the other's.
  Optimizer& operator=(Optimizer&&) = default;

  /// Adds parameters as a new group, with the options that the optimizer was made with but for those given.
  void add_param_group(const Tensors& parameters, const GroupOptions& options = {});
  /// The number of groups, which are numbered in the order they were added.
  size_t group_count() const { return groups_.size(); }

  /// Updates every parameter that has a gradient, and advances the schedules. It throws if no parameter has
  /// one, unless all are frozen.
  void step();
  /// Drops the parameters' gradients.
  void zero_grad();
  /// Goes back to step 0, with no momentum.
  void reset();
  /// Changes the rate that a group's schedule multiplies, also for graphs that are already captured.
  void set_lr(double lr, size_t group = 0);
  /// The rate that the next step will use: base_lr() times the schedule's factor. It waits for the device.
  double lr(size_t group = 0) const;
  /// The rate that set_lr() sets. It waits for the device.
  double base_lr(size_t group = 0) const;
  /// The number of steps so far. It waits for the device.
  int64_t steps() const { return static_cast<int64_t>(step_.item()); }

  /// The parameters of all groups, in the order they were added.
  Tensors parameters() const;
  /// Everything that later steps depend on, settings and schedules included, for a Checkpoint.
  virtual NamedTensors state() const;
  /// For a Checkpoint: each parameter, under the start of the keys in state() that belong to it.
  NamedTensors state_owners() const;

 protected:
  /// What update() is given for one parameter. Numbers are tensors of shape [] with the parameter's type and
  /// device, so that a replayed Graph follows them.
  class Update {
   public:
    Tensor weight;        ///< The parameter itself, to be changed in place.
    Tensor gradient;      ///< The parameter's grad().
    Tensor lr;            ///< The group's learning rate, with the schedule's factor applied.
    Tensor weight_decay;  ///< The group's decay, which update() has to apply itself.

    /// A tensor like the weight, which starts at zero and is to be changed in place.
    const Tensor& buffer(const std::string& name) const;
    /// The group's value of one of the optimizer's own settings.
    Tensor setting(const std::string& name) const;
    /// The number of this parameter's updates, this one included.
    Tensor count() const;
    /// 1 - beta ^ count(), by which Adam divides its averages.
    Tensor bias_correction(double beta) const;

   private:
    friend class Optimizer;
    const Optimizer* optimizer_ = nullptr;
    const NamedTensors* state_ = nullptr;
    Tensor settings_;
  };

  /// The parameters become group 0, with a rate of 0.001, no decay and no schedule unless `defaults` gives
  /// them. Its settings declare the optimizer's own, which groups can change and a Checkpoint holds. `name`
  /// is for messages, and a Checkpoint loads only into an optimizer of the same name.
  Optimizer(std::string name, const Tensors& parameters, const GroupOptions& defaults,
            std::vector<std::string> buffers = {});

  /// Changes one weight and its buffers in place, under NoGrad. To be captured, it reads no value on the
  /// host. If a LossScaler skips the step, whatever it changed in place is put back.
  virtual void update(const Update& parameter) = 0;

 private:
  friend class detail::FusedOptimizer;
  friend class detail::JointStep;

  // The numbers of a group: the rate, the weight decay, and then the optimizer's own.
  struct Settings {
    std::vector<double> values;
    Schedule schedule;
  };
  // What each parameter of a group keeps: buffers like it, and if `counted` then an int64 [] too.
  struct Kept {
    std::vector<std::string> buffers;
    bool counted = false;
  };
  // Parameters that share their settings.
  struct Group {
    Tensors parameters;
    std::vector<NamedTensors> state;  // per parameter; it starts at zero
    Tensor settings;                  // float64
    Tensor factors;                   // of the schedule
  };

  Optimizer(std::string name, std::vector<std::string> setting_names);
  // The first group's settings are the defaults of later ones.
  void add(const Tensors& parameters, const Settings& settings);
  size_t place_of(const std::string& setting) const;
  const Group& group_at(size_t index) const;
  Tensor upload(const Schedule& schedule) const;
  // Throws if step() would.
  void check_step() const;
  // Nothing changes if `skip`, an optional int32 [] on the device, is not 0.
  void step_unless(const Tensor& skip);
  // Throws unless the parameters and settings suit this optimizer.
  virtual Kept check_group(const Tensors& parameters, const std::vector<double>& settings) const;
  virtual void step_group(const Group& group, const Tensor& skip);

  std::string name_;
  std::vector<std::string> setting_names_;  // of the optimizer's own
  std::vector<std::string> buffer_names_;
  Settings defaults_;
  std::vector<Group> groups_;
  Tensor step_;
};

namespace detail {

// The built-in optimizers, which update a whole group with kernels of their own.
class FusedOptimizer : public Optimizer {
 protected:
  using Optimizer::add;
  using Optimizer::Kept;
  using Optimizer::upload;

  FusedOptimizer(const char* name, std::vector<std::string> setting_names)
      : Optimizer(name, std::move(setting_names)) {}

 private:
  virtual void update_group(const GroupUpdate& group) = 0;
  void step_group(const Group& group, const Tensor& skip) final;
  void update(const Update& /*parameter*/) final {}
};

}  // namespace detail
}  // namespace ballast
