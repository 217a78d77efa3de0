#pragma once

#include <ballast/core/kernels/geometry.h>
#include <ballast/core/runtime/launch_count.h>

// An op is a struct of arguments, with a member `template <class Exec> void run() const`. Its caller
// validates, and allocates every result that is not a `Tensor&`. run() fills them in, skips optional tensors
// that are undefined, and never sees the tape.
//
// The op's header defines run() under `#ifdef BALLAST_KERNELS`, which callers do not see. The build finds
// each line that starts "void Name::run() const" or "bool ...", and compiles it for each executor; see
// cmake/ops.cmake. An op whose kernels differ by device declares the two specializations instead, and
// core/cpu and cuda/ops define them.
namespace ballast::detail {

struct CpuExecutor;
struct CudaExecutor;

template <class Op>
auto launch(Device device, const Op& op) {
  static LaunchCounter launches(typeid(Op));
  const TracedKernel traced(device, launches);
#ifdef BALLAST_WITH_CUDA
  if (device == Device::CUDA) return op.template run<CudaExecutor>();
#endif
  return op.template run<CpuExecutor>();
}

}  // namespace ballast::detail
