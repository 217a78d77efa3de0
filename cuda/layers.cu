

#include <ballast/core/kernels/prelu.h>
#include <ballast/core/kernels/reduce.h>
#include <ballast/cuda/executor.cuh>

namespace ballast::detail {

const PreluBackend& PreluBackend::cuda() { return instance<PreluKernels<CudaExecutor>>(); }

const ReduceBackend& ReduceBackend::cuda() { return instance<ReduceKernels<CudaExecutor>>(); }

}  // namespace ballast::detail
