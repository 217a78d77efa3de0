#pragma once

#include <ballast/core/dtype.h>

#include <cstdint>

namespace ballast::detail {

// Runs `loop`, which maps floats, over arrays of float32 or of half precision. It converts those in blocks
// that stay in the cache, so the three types share one vector loop. `right` may be null, and `out` an input.
using FloatLoop = void (*)(const void* state, int64_t count, float* out, const float* left,
                           const float* right);
void map_as_floats(DType dtype, int64_t count, void* out, const void* left, const void* right, FloatLoop loop,
                   const void* state);

}  // namespace ballast::detail
