#pragma once

#include <ballast/core/backend/convolution.h>
#include <ballast/core/runtime/plan_cache.h>
#include <ballast/cuda/libraries/cudnn_descriptor.h>

#include <array>
#include <optional>

namespace ballast::detail {

// Winograd's and Fourier's, which cost a digit or two, and turn an infinity into NaN.
bool allows_transforms();

// One way to run one convolution pass.
struct CudnnPlan {
  Descriptor execution;
  int64_t workspace_bytes;
  EngineChoice choice;

  // `tensors` are the addresses of x, w and y, aligned to 16 bytes.
  cudnnStatus_t run(cudnnHandle_t handle, const std::array<void*, 3>& tensors, void* workspace) const;
};

// One convolution pass as cuDNN sees it.
class CudnnProblem {
 public:
  CudnnProblem(cudnnHandle_t handle, ConvolutionPass pass, const Convolution& problem);

  // Up to `most` plans, in the order of cuDNN's own estimate. At most `most_compiled` of them compile their
  // kernel now, which takes up to a second each.
  std::vector<CudnnPlan> candidates(size_t most, size_t most_compiled) const;
  // Empty if the choice is not supported, or breaks the math options.
  std::optional<CudnnPlan> plan(const EngineChoice& choice) const;

 private:
  std::optional<Descriptor> acceptable_engine(int64_t index) const;

  cudnnHandle_t handle_;
  DType dtype_;
  int64_t most_workspace_;
  Descriptor graph_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  bool supported_ = false;
};

}  // namespace ballast::detail
