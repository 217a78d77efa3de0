#include <ballast/core/cpu/executor.h>
#include <ballast/core/cpu/onednn.h>
#include <ballast/core/cpu/winograd.h>
#include <ballast/core/kernels/im2col.h>

namespace ballast::detail {

const ConvolutionBackend& ConvolutionBackend::cpu() {
  static const struct : ConvolutionBackend {
    void convolve(ConvolutionPass pass, const Convolution& problem) const override {
      if (suits_winograd(problem)) return convolve_by_winograd(pass, problem);
#ifdef BALLAST_WITH_ONEDNN
      if (convolve_with_onednn(pass, problem)) return;
#endif
      Im2col<CpuExecutor>::convolve(pass, problem);
    }
    bool can_add(ConvolutionPass pass, const Convolution& problem) const override {
      return pass != ConvolutionPass::WeightGradient && suits_winograd(problem);
    }
  } backend;
  return backend;
}

}  // namespace ballast::detail
