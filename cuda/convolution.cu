#include <ballast/core/kernels/im2col.h>
#include <ballast/cuda/cudnn_convolution.h>
#include <ballast/cuda/executor.cuh>

namespace ballast::detail {
namespace {

struct CudaConvolution final : ConvolutionBackend {
  void convolve(ConvolutionPass pass, const Convolution& problem) const override {
#ifdef BALLAST_WITH_CUDNN
    if (convolve_with_cudnn(pass, problem)) return;
#endif
    Im2col<CudaExecutor>::convolve(pass, problem);
  }
};

}  // namespace

const ConvolutionBackend& ConvolutionBackend::cuda() { return instance<CudaConvolution>(); }

}  // namespace ballast::detail
