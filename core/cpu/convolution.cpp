#include <ballast/core/cpu/executor.h>
#include <ballast/core/kernels/im2col.h>

namespace ballast::detail {

const ConvolutionBackend& ConvolutionBackend::cpu() {
  static const struct : ConvolutionBackend {
    void convolve(ConvolutionPass pass, const Convolution& problem) const override {
      Im2col<CpuExecutor>::convolve(pass, problem);
    }
  } backend;
  return backend;
}

}  // namespace ballast::detail
