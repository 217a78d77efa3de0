#pragma once

#include <ballast/core/tensor.h>

namespace ballast::detail {

// Under detect_anomaly(), throws if one of an op's `results` is not finite. `role` says what they are.
void check_anomaly(const std::string& op, const char* role, const Tensors& results, const Tensors& inputs);

}  // namespace ballast::detail
