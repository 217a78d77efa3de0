#include <ballast/core/data/image_set.h>
#include <ballast/core/detail/check.h>

#include <filesystem>
#include <fstream>

namespace ballast {

using namespace detail;
namespace fs = std::filesystem;

namespace {

constexpr const char* kOp = "load_cifar10";
constexpr int64_t kImageBytes = int64_t{3} * 32 * 32;
constexpr int64_t kImagesPerFile = 10000;
constexpr int64_t kFileBytes = kImagesPerFile * (1 + kImageBytes);

fs::path find_batches(const fs::path& folder) {
  std::error_code error;
  expect(fs::exists(folder, error), kOp, folder, " does not exist");
  expect(fs::is_directory(folder, error), kOp,
         "expected the folder that holds data_batch_1.bin, got the file ", folder);
  if (fs::is_directory(folder / "cifar-10-batches-bin", error)) return folder / "cifar-10-batches-bin";
  const bool python =
      fs::exists(folder / "data_batch_1", error) || fs::exists(folder / "cifar-10-batches-py", error);
  expect(!python || fs::exists(folder / "data_batch_1.bin", error), kOp, folder,
         " holds the Python version of CIFAR-10; fetch cifar-10-binary.tar.gz instead");
  return folder;
}

void read_batch(const fs::path& path, uint8_t* images, int64_t* labels) {
  std::error_code error;
  const auto bytes = static_cast<int64_t>(fs::file_size(path, error));
  expect(!error, kOp, "cannot read ", path, ": ", error.message());
  expect(bytes == kFileBytes, kOp, "expected ", kFileBytes, " bytes in ", path, ", got ", bytes,
         bytes < kFileBytes ? "; it is cut short, or is another file" : "");
  std::ifstream file(path, std::ios::binary);
  bool one_label = true;
  for (int64_t i = 0; i < kImagesPerFile; ++i) {
    labels[i] = file.get();
    file.read(reinterpret_cast<char*>(images + i * kImageBytes), kImageBytes);
    expect(file.good(), kOp, "cannot read ", path);
    expect(labels[i] < 10, kOp, "expected labels 0 to 9 in ", path, ", got ", labels[i], " for image ", i);
    one_label = one_label && labels[i] == labels[0];
  }
  // An interrupted download can leave a file of the right size that holds only zeros.
  expect(!one_label, kOp, "expected ten classes in ", path, ", got only label ", labels[0]);
}

}  // namespace

ImageSet load_cifar10(const std::string& folder, Split split) {
  const fs::path batches = find_batches(folder);
  const int64_t files = split == Split::Train ? 5 : 1;
  ImageSet set{empty({files * kImagesPerFile, 3, 32, 32}, {DType::UInt8}),
               empty({files * kImagesPerFile}, {DType::Int64}),
               {"airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"}};
  for (int64_t i = 0; i < files; ++i) {
    read_batch(batches / (split == Split::Train ? text("data_batch_", i + 1, ".bin") : "test_batch.bin"),
               set.images.mutable_data<uint8_t>() + i * kImagesPerFile * kImageBytes,
               set.labels.mutable_data<int64_t>() + i * kImagesPerFile);
  }
  return set;
}

}  // namespace ballast
