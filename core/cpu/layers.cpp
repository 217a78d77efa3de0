#include <ballast/core/cpu/executor.h>
#include <ballast/core/kernels/normalize.h>
#include <ballast/core/kernels/prelu.h>
#include <ballast/core/kernels/reduce.h>

namespace ballast::detail {

const NormalizeBackend& NormalizeBackend::cpu() { return instance<NormalizeKernels<CpuExecutor>>(); }

const PreluBackend& PreluBackend::cpu() { return instance<PreluKernels<CpuExecutor>>(); }

const ReduceBackend& ReduceBackend::cpu() { return instance<ReduceKernels<CpuExecutor>>(); }

}  // namespace ballast::detail
