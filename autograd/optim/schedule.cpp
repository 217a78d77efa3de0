#include <ballast/autograd/optim/schedule.h>
#include <ballast/core/detail/check.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ballast {

using namespace detail;

namespace {

constexpr int64_t kMostSteps = 100'000'000;

void expect_steps(int64_t steps, int64_t least) {
  expect(steps >= least && steps <= kMostSteps, "Schedule", "expected ", least, " to ", kMostSteps,
         " steps, got ", steps);
}

// A schedule that follows `shape` as its argument goes from 0 to 1.
Schedule over(int64_t steps, const std::function<double(double)>& shape) {
  expect_steps(steps, 1);
  return {steps + 1,
          [&](int64_t step) { return shape(static_cast<double>(step) / static_cast<double>(steps)); }};
}

}  // namespace

Schedule::Schedule(int64_t steps, const std::function<double(int64_t)>& factor) {
  expect_steps(steps, 1);
  factors_.resize(steps);
  for (int64_t step = 0; step < steps; ++step) {
    factors_[step] = factor(step);
    expect_at_least("Schedule", "factor", factors_[step], 0);
  }
}

Schedule Schedule::linear_decay(int64_t steps, double floor) {
  expect_fraction("Schedule", "floor", floor);
  return over(steps, [=](double done) { return std::max(1 - done, floor); });
}

Schedule Schedule::cosine(int64_t steps, double floor) {
  expect_fraction("Schedule", "floor", floor);
  return over(steps,
              [=](double done) { return floor + (1 - floor) * (1 + std::cos(std::numbers::pi * done)) / 2; });
}

Schedule Schedule::polynomial(int64_t steps, double power) {
  expect_at_least("Schedule", "power", power, 0);
  return over(steps, [=](double done) { return std::pow(1 - done, power); });
}

Schedule Schedule::multi_step(const std::vector<int64_t>& milestones, double gamma) {
  for (const int64_t milestone : milestones) expect_steps(milestone, 0);
  return {milestones.empty() ? 1 : *std::max_element(milestones.begin(), milestones.end()) + 1,
          [&](int64_t step) {
            return std::pow(gamma, std::count_if(milestones.begin(), milestones.end(),
                                                 [&](int64_t at) { return at <= step; }));
          }};
}

Schedule Schedule::after_warmup(int64_t steps) const {
  expect_steps(steps, 0);
  return {steps + static_cast<int64_t>(factors_.size()), [&](int64_t step) {
            return step < steps ? factors_[0] * static_cast<double>(step + 1) / static_cast<double>(steps + 1)
                                : factors_[step - steps];
          }};
}

double Schedule::operator()(int64_t step) const {
  return factors_[std::clamp<int64_t>(step, 0, static_cast<int64_t>(factors_.size()) - 1)];
}

}  // namespace ballast
