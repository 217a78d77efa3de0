#include <ballast/core/kernels/images.h>
#include <ballast/core/kernels/loss.h>
#include <ballast/core/kernels/optimizer.h>
#include <ballast/core/kernels/random.h>
#include <ballast/cuda/executor.cuh>

namespace ballast::detail {

const ImageBackend& ImageBackend::cuda() { return instance<ImageKernels<CudaExecutor>>(); }

const LossBackend& LossBackend::cuda() { return instance<LossKernels<CudaExecutor>>(); }

const OptimizerBackend& OptimizerBackend::cuda() { return instance<OptimizerKernels<CudaExecutor>>(); }

const RandomBackend& RandomBackend::cuda() { return instance<RandomKernels<CudaExecutor>>(); }

}  // namespace ballast::detail
