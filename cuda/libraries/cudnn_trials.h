#pragma once

#include <ballast/cuda/libraries/cudnn_plan.h>

namespace ballast::detail {

// Tries plans on a stream and in memory of its own, so that it works during a capture and stays out of the
// allocator's figures. `handle` must be on the timing stream.
class PlanTrials {
 public:
  PlanTrials(cudnnHandle_t handle, ConvolutionPass pass, const Convolution& problem);

  // The best of a few runs, in milliseconds; infinite if the plan fails or there is no room to time it. One
  // that is far slower than its `rival` gets a single trial.
  float time(const CudnnPlan& plan, float rival);
  // Whether inputs of minus infinity give just that, or NaN that will be `mended`. One engine makes 0 of it
  // in float16. Empty if the trial could not tell.
  std::optional<bool> keeps_infinity(const CudnnPlan& plan, bool mended);

  // Whether a plan has gone untried for lack of memory.
  bool cramped() const { return cramped_; }

 private:
  std::shared_ptr<void> borrow(int64_t bytes);
  bool run(const CudnnPlan& plan, void* workspace) const;
  // The first results when all inputs have this value. Empty if the plan could not be run.
  std::vector<float> results_from(const CudnnPlan& plan, float value);

  cudnnHandle_t handle_;
  size_t result_;
  DType dtype_;
  bool cramped_ = false;
  cudaStream_t stream_;
  std::array<int64_t, 3> bytes_;
  std::array<std::shared_ptr<void>, 3> buffers_;
};

}  // namespace ballast::detail
