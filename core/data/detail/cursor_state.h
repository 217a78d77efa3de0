#pragma once

#include <ballast/core/tensor.h>

namespace ballast::detail {

// A loader's state. Its position means something only with the same number of samples and the same batch.
inline NamedTensors cursor_state(const Tensor& cursor, int64_t size, int64_t batch) {
  const auto number = [](int64_t value) { return full({}, static_cast<double>(value), {DType::Int64}); };
  return {{"cursor", cursor}, {"fixed.size", number(size)}, {"fixed.batch", number(batch)}};
}

}  // namespace ballast::detail
