#pragma once

#include <ballast/core/io/safetensors.h>
#include <ballast/layers/module.h>

// A module's state as a safetensors file, with PyTorch's keys and layouts.
namespace ballast {

/// The file is replaced whole or not at all.
void save(Module& module, const std::string& path, const std::map<std::string, std::string>& metadata = {});

/// Which keys load() takes, and how strictly.
struct LoadOptions {
  bool strict = true;  ///< whether missing and unexpected keys are errors; wrong shapes always are
  /// Keys that start with one of these, such as "fc.", are left out on both sides.
  std::vector<std::string> ignore{};
  std::string prefix{};  ///< only the file's keys that start with this count, without it
};

/// The module's keys that the file lacks, the file's keys that the module lacks, and the file's metadata.
struct LoadResult {
  std::vector<std::string> missing;
  std::vector<std::string> unexpected;
  std::map<std::string, std::string> metadata;
};

/// Copies a file's values into the module's own tensors, converting their type. If it throws, it lists every
/// key that does not fit and has changed nothing. Either side may lack num_batches_tracked, and the "module."
/// and "_orig_mod." of PyTorch's wrappers are dropped.
LoadResult load(Module& module, const std::string& path, const LoadOptions& options = {});
/// The same from a file that has been read already.
LoadResult load(Module& module, const TensorFile& file, const LoadOptions& options = {});

}  // namespace ballast
