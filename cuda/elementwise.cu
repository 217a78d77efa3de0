#include <ballast/core/kernels/copy.h>
#include <ballast/core/kernels/elementwise.h>
#include <ballast/cuda/executor.cuh>

namespace ballast::detail {

const CopyBackend& CopyBackend::cuda() { return instance<CopyKernels<CudaExecutor>>(); }

const ElementwiseBackend& ElementwiseBackend::cuda() { return instance<ElementwiseKernels<CudaExecutor>>(); }

}  // namespace ballast::detail
