#include <ballast/core/cpu/executor.h>
#include <ballast/core/kernels/images.h>
#include <ballast/core/kernels/loss.h>
#include <ballast/core/kernels/optimizer.h>
#include <ballast/core/kernels/random.h>

namespace ballast::detail {

const ImageBackend& ImageBackend::cpu() { return instance<ImageKernels<CpuExecutor>>(); }

const LossBackend& LossBackend::cpu() { return instance<LossKernels<CpuExecutor>>(); }

const OptimizerBackend& OptimizerBackend::cpu() { return instance<OptimizerKernels<CpuExecutor>>(); }

const RandomBackend& RandomBackend::cpu() { return instance<RandomKernels<CpuExecutor>>(); }

}  // namespace ballast::detail
