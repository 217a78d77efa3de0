#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace ballast {

/// A factor for each step, counted from 0; the last one holds from then on. It is a table, so that it can
/// live on the device and a replayed Graph follows it.
class Schedule {
 public:
  /// Always 1.
  Schedule() = default;
  /// Tabulates `factor` for the steps 0 to `steps` - 1, in order.
  Schedule(int64_t steps, const std::function<double(int64_t)>& factor);

  /// A move copies, so that there is always a factor.
  Schedule(const Schedule&) = default;
  Schedule& operator=(const Schedule&) = default;

  /// max(1 - step / steps, floor)
  static Schedule linear_decay(int64_t steps, double floor = 0);
  /// Half a cosine, from 1 at step 0 to `floor` at step `steps`.
  static Schedule cosine(int64_t steps, double floor = 0);
  /// Multiplies by `gamma` at each of the milestones.
  static Schedule multi_step(const std::vector<int64_t>& milestones, double gamma = 0.1);
  /// (1 - step / steps) ^ power
  static Schedule polynomial(int64_t steps, double power = 0.9);
  /// Rises linearly to this schedule's start over `steps` steps, and then follows it.
  Schedule after_warmup(int64_t steps) const;

  /// The factor at `step`.
  double operator()(int64_t step) const;
  /// The whole table.
  const std::vector<double>& factors() const { return factors_; }

 private:
  std::vector<double> factors_{1};
};

}  // namespace ballast
