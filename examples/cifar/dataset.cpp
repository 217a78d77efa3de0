#include "dataset.h"

#include <algorithm>
#include <filesystem>

using namespace ballast;

namespace {

// Grey 28 x 28 images, centred on black and repeated in three channels, so that the same network fits them.
ImageSet like_cifar(ImageSet set) {
  const Tensor framed = zeros({set.size(), 3, 32, 32}, {DType::UInt8});
  const auto* from = set.images.data<uint8_t>();
  auto* to = framed.mutable_data<uint8_t>();
  for (int64_t plane = 0; plane < 3 * set.size(); ++plane) {
    for (int64_t row = 0; row < 28; ++row)
      std::copy_n(from + (plane / 3 * 28 + row) * 28, 28, to + (plane * 32 + row + 2) * 32 + 2);
  }
  set.images = framed;
  return set;
}

}  // namespace

Splits load_dataset(const std::string& kind, std::string folder) {
  if (kind == "fashion-mnist") {
    if (folder.empty()) folder = "/usr/share/datasets/fashion-mnist";
    return {"Fashion-MNIST", like_cifar(load_fashion_mnist(folder, Split::Train)),
            like_cifar(load_fashion_mnist(folder, Split::Test))};
  }
  if (folder.empty()) {
    folder = cache_folder() + "/cifar-10-batches-bin";
    if (!std::filesystem::exists(folder))
      throw Error("no CIFAR-10 in " + folder + "; pass --data, or let tools/train-cifar.sh fetch it");
  }
  return {"CIFAR-10", load_cifar10(folder, Split::Train), load_cifar10(folder, Split::Test)};
}
