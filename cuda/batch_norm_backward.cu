#include <ballast/core/kernels/batch_norm.h>
#include <ballast/cuda/executor.cuh>

namespace ballast::detail {

using Kernels = BatchNormKernels<CudaExecutor>;

template void Kernels::backward_sums(const BnSums&, const BnBackward&, bool) const;
template void Kernels::backward_apply(const Tensor&, const Tensor&, const BnBackward&) const;
template void Kernels::backward(const BnSums&, const Tensor&, const BnBackward&) const;

}  // namespace ballast::detail
