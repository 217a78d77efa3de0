#pragma once

#include <ballast/core/tensor.h>

#include <string>
#include <vector>

namespace ballast {

/// Labelled images of one size, held as bytes.
struct ImageSet {
  Tensor images;  ///< uint8 [N, C, H, W], channels-first
  Tensor labels;  ///< int64 [N]
  std::vector<std::string> classes{};

  /// The number of images.
  int64_t size() const { return labels.numel(); }
  /// The same set on `device`.
  [[nodiscard]] ImageSet to(Device device) const { return {images.to(device), labels.to(device), classes}; }
};

/// The two halves of a standard data set.
enum class Split { Train, Test };

/// Reads the binary version of CIFAR-10: the folder with data_batch_1.bin, cifar-10-binary.tar.gz, or the
/// folder that holds either.
ImageSet load_cifar10(const std::string& path, Split split);
/// The same for CIFAR-100, with its fine labels. Without fine_label_names.txt, the names are numbers.
ImageSet load_cifar100(const std::string& path, Split split);

/// Reads Fashion-MNIST from the folder with its four IDX files, gzipped or not. Images are 1 x 28 x 28.
ImageSet load_fashion_mnist(const std::string& folder, Split split);

}  // namespace ballast
