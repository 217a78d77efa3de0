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

  int64_t size() const { return labels.numel(); }
  /// The same set on `device`.
  ImageSet to(Device device) const { return {images.to(device), labels.to(device), classes}; }
};

/// The two halves of a standard data set.
enum class Split { Train, Test };

/// Reads the binary version of CIFAR-10 from the folder with data_batch_1.bin, or from its parent.
ImageSet load_cifar10(const std::string& folder, Split split);

/// Reads Fashion-MNIST from the folder with its four IDX files, gzipped or not. Images are 1 x 28 x 28.
ImageSet load_fashion_mnist(const std::string& folder, Split split);

}  // namespace ballast
