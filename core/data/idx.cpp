// The IDX format: two zero bytes, a type, the rank, big-endian 32-bit sizes, then the values.
#include <ballast/core/data/image_set.h>
#include <ballast/core/detail/check.h>

#include <zlib.h>

#include <algorithm>
#include <filesystem>

namespace ballast {

using namespace detail;
namespace fs = std::filesystem;

namespace {

constexpr const char* kOp = "load_fashion_mnist";

// An array of bytes of rank `rank`, from `path` or `path`.gz.
Tensor read_idx(fs::path path, int rank) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) path += ".gz";
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"),
                                                           gzclose);  // plain files too
  expect(file != nullptr, kOp, "cannot open ", path);
  // The buffer grows with what the file really holds, not with what its header claims.
  const auto take = [&](int64_t count) {
    std::vector<uint8_t> bytes;
    while (static_cast<int64_t>(bytes.size()) < count) {
      const auto more =
          static_cast<int>(std::min<int64_t>(count - static_cast<int64_t>(bytes.size()), 1 << 20));
      bytes.resize(bytes.size() + more);
      expect(gzread(file.get(), &bytes[bytes.size() - more], more) == more, kOp, path,
             " is cut short or damaged");
    }
    return bytes;
  };
  expect(take(4) == std::vector<uint8_t>{0, 0, 8, static_cast<uint8_t>(rank)}, kOp,
         "expected an IDX file of bytes with ", rank, " axes, got another header in ", path);
  Shape shape;
  while (shape.rank() < rank) {
    int64_t size = 0;
    for (const uint8_t byte : take(4)) size = size * 256 + byte;
    shape.push_back(size);
  }
  expect_shape(text(kOp, ": ", path), shape);
  const std::vector<uint8_t> values = take(shape.numel());
  int status = Z_OK;
  const bool at_end = gzgetc(file.get()) == -1;  // this is also where zlib verifies its checksum
  gzerror(file.get(), &status);
  expect(at_end && status == Z_OK, kOp, path, " is damaged, or longer than its shape ", shape);
  Tensor result = empty(shape, {DType::UInt8});
  std::copy(values.begin(), values.end(), result.mutable_data<uint8_t>());
  return result;
}

}  // namespace

ImageSet load_fashion_mnist(const std::string& folder, Split split) {
  const std::string prefix = split == Split::Train ? "train" : "t10k";
  const Tensor images = read_idx(fs::path(folder) / (prefix + "-images-idx3-ubyte"), 3);
  const Tensor labels = read_idx(fs::path(folder) / (prefix + "-labels-idx1-ubyte"), 1).to(DType::Int64);
  expect(images.shape() == Shape{labels.numel(), 28, 28}, kOp, "expected one 28x28 image for each of the ",
         labels.numel(), " labels in '", folder, "', got ", images.shape());
  for (const int64_t label : labels.to_vector<int64_t>()) {
    expect(label < 10, kOp, "expected labels 0 to 9 in '", folder, "', got ", label);
  }
  return {images.reshape({labels.numel(), 1, 28, 28}),
          labels,
          {"T-shirt/top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag",
           "ankle boot"}};
}

}  // namespace ballast
