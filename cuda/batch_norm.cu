#include <ballast/core/kernels/batch_norm.h>
#include <ballast/cuda/executor.cuh>

namespace ballast::detail {

using Kernels = BatchNormKernels<CudaExecutor>;

extern template void Kernels::backward_sums(const BnSums&, const BnBackward&, bool) const;
extern template void Kernels::backward_apply(const Tensor&, const Tensor&, const BnBackward&) const;
extern template void Kernels::backward(const BnSums&, const Tensor&, const BnBackward&) const;

const BatchNormBackend& BatchNormBackend::cuda() { return instance<Kernels>(); }

}  // namespace ballast::detail
