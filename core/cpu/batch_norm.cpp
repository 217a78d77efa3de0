#include <ballast/core/cpu/executor.h>
#include <ballast/core/kernels/batch_norm.h>

namespace ballast::detail {

const BatchNormBackend& BatchNormBackend::cpu() { return instance<BatchNormKernels<CpuExecutor>>(); }

}  // namespace ballast::detail
