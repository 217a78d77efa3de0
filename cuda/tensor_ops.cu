#include <ballast/core/backend/backend.h>
#include <ballast/core/kernels/gradients.h>
#include <ballast/core/kernels/indexing.h>
#include <ballast/core/kernels/resize.h>
#include <ballast/cuda/executor.cuh>

namespace ballast::detail {

const GradientBackend& GradientBackend::cuda() { return instance<GradientKernels<CudaExecutor>>(); }
const IndexingBackend& IndexingBackend::cuda() { return instance<IndexingKernels<CudaExecutor>>(); }
const ResizeBackend& ResizeBackend::cuda() { return instance<ResizeKernels<CudaExecutor>>(); }

}  // namespace ballast::detail
