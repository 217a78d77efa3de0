#pragma once

#include <ballast/core/detail/geometry.h>
#include <ballast/core/tensor.h>

// A backend is a few small interfaces, one per topic. Each has two instances, Topic::cpu() and Topic::cuda(),
// which core/cpu and cuda define. Callers validate and allocate; a backend only fills in the tensors that it
// is given, skips optional ones that are undefined, and never sees the tape.
namespace ballast::detail {

template <class Topic>
const Topic& backend([[maybe_unused]] Device device) {
#ifdef BALLAST_WITH_CUDA
  if (device == Device::CUDA) return Topic::cuda();
#endif
  return Topic::cpu();
}

// The one object of a backend class.
template <class Backend>
const Backend& instance() {
  static const Backend object{};
  return object;
}

}  // namespace ballast::detail
