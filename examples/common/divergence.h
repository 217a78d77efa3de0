#pragma once

#include <ballast/ballast.h>

#include <cmath>
#include <utility>

// Stops a run whose loss is no longer finite. The latest losses stay on the device, so that a step need not
// wait for it.
class LossWatch {
 public:
  // It bears up to `patience` such losses in a row, for float16, which skips a step that overflows.
  explicit LossWatch(ballast::Device device, int64_t patience = 0)
      : losses_(ballast::zeros({kLength}, {.device = device})), patience_(patience) {}

  void note(int64_t step, const ballast::Tensor& loss) {
    if (count_ == 0) first_step_ = step;
    losses_.rows(count_++, 1).copy_(loss.detach().reshape({1}));
    if (count_ == kLength) check();
  }

  // Call it before saving, so that a ruined network does not replace a good one.
  void check(const ballast::NamedTensors& state = {}) {
    const std::vector<double> losses = losses_.to_vector();
    for (int64_t i = 0; i < count_; ++i) {
      in_a_row_ = std::isfinite(losses[i]) ? 0 : in_a_row_ + 1;
      if (in_a_row_ > patience_) stop("the loss is not finite in step ", first_step_ + i - patience_);
    }
    first_step_ += std::exchange(count_, 0);
    for (const auto& [name, x] : state) {
      if (is_floating(x.dtype()) && !std::isfinite(sum(x).item()))
        stop(name + " is not finite after step ", first_step_ - 1);
    }
  }

 private:
  static constexpr int64_t kLength = 128;

  static void stop(const std::string& what, int64_t step) {
    throw ballast::Error(what + std::to_string(step) +
                         "; lower the rate, or find the op with BALLAST_DETECT_ANOMALY=1");
  }

  ballast::Tensor losses_;
  int64_t patience_;
  int64_t in_a_row_ = 0;
  int64_t first_step_ = 1;
  int64_t count_ = 0;
};
