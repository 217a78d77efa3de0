#include <ballast/core/cpu/executor.h>
#include <ballast/core/kernels/copy.h>
#include <ballast/core/kernels/elementwise.h>

namespace ballast::detail {

const CopyBackend& CopyBackend::cpu() { return instance<CopyKernels<CpuExecutor>>(); }

const ElementwiseBackend& ElementwiseBackend::cpu() { return instance<ElementwiseKernels<CpuExecutor>>(); }

}  // namespace ballast::detail
