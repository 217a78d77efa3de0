#pragma once

#include <ballast/core/tensor.h>

#include <map>
#include <string>

namespace ballast {

/// The contents of a safetensors file.
struct TensorFile {
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata{};
};

/// Writes tensors of any device and layout in logical order. The file is replaced whole or not at all.
void save_tensors(const std::string& path, const TensorFile& contents);

/// Reads a safetensors file into channels-first tensors on the CPU. BOOL becomes uint8.
TensorFile load_tensors(const std::string& path);

}  // namespace ballast
