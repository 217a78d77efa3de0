#include <ballast/core/backend/backend.h>
#include <ballast/core/cpu/executor.h>
#include <ballast/core/kernels/gradients.h>
#include <ballast/core/kernels/indexing.h>
#include <ballast/core/kernels/resize.h>

namespace ballast::detail {

const GradientBackend& GradientBackend::cpu() { return instance<GradientKernels<CpuExecutor>>(); }
const IndexingBackend& IndexingBackend::cpu() { return instance<IndexingKernels<CpuExecutor>>(); }
const ResizeBackend& ResizeBackend::cpu() { return instance<ResizeKernels<CpuExecutor>>(); }

}  // namespace ballast::detail
