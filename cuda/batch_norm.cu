#include <ballast/core/kernels/batch_norm.h>
#include <ballast/cuda/executor.cuh>

namespace ballast::detail {

const BatchNormBackend& BatchNormBackend::cuda() { return instance<BatchNormKernels<CudaExecutor>>(); }

}  // namespace ballast::detail
