#include <filesystem>

#include "encoders.h"
#include "support.h"

namespace {

std::string cifar_batch() {
  std::string bytes(size_t{10000} * 3073, 7);
  for (size_t i = 0; i < 10000; ++i) bytes[i * 3073] = static_cast<char>(i % 10);
  bytes[3073 + 1 + 1024 + 33] = 42;
  return bytes;
}

}  // namespace

TEST_CASE("CIFAR-10 is read from its folder or the parent, and faults are named") {
  const ScratchFolder folder;
  const std::string file = folder / "cifar-10-batches-bin/test_batch.bin";
  CHECK_ERROR(load_cifar10(folder / "absent", Split::Test), "absent", "does not exist");
  CHECK_ERROR(load_cifar10(folder.path, Split::Train), "data_batch_1.bin");
  write_file(folder / "data_batch_1", "pickle");
  CHECK_ERROR(load_cifar10(folder.path, Split::Train), "Python version");
  std::filesystem::create_directory(folder / "cifar-10-batches-bin");
  std::string bytes = cifar_batch();
  write_file(file, bytes);
  for (const std::string& path : {folder.path, folder / "cifar-10-batches-bin/"}) {
    const ImageSet set = load_cifar10(path, Split::Test);
    CHECK(set.images.shape() == Shape{10000, 3, 32, 32});
    CHECK(set.images.at({1, 1, 1, 1}) == 42);
    CHECK(set.classes.at(static_cast<size_t>(set.labels.at({13}))) == "cat");
  }
  CHECK_ERROR(load_cifar10(file, Split::Test), "not a tar archive");
  bytes[3073] = 10;
  write_file(file, bytes);
  CHECK_ERROR(load_cifar10(folder.path, Split::Test), "labels 0 to 9", "got 10 for image 1");
  write_file(file, bytes.substr(0, 3073));
  CHECK_ERROR(load_cifar10(folder.path, Split::Test), "test_batch.bin", "cut short");
}

TEST_CASE("IDX files are read gzipped or not, and faults are named") {
  using namespace std::string_literals;
  const ScratchFolder folder;
  const std::string images = encode_idx({2, 28, 28}, std::string(1568, 5));
  const std::string labels = encode_idx({2}, {9, 1});
  const auto load = [&] { return load_fashion_mnist(folder.path, Split::Test); };
  CHECK_ERROR(load(), "cannot open", "t10k-images");
  write_gzip(folder / "t10k-images-idx3-ubyte.gz", images);
  write_file(folder / "t10k-labels-idx1-ubyte", labels);
  CHECK(load().images.shape() == Shape{2, 1, 28, 28});
  CHECK(near(load().labels, {9, 1}));
  std::filesystem::create_directory(folder / "raw");
  std::filesystem::rename(folder / "t10k-images-idx3-ubyte.gz", folder / "raw/t10k-images.idx3-ubyte");
  CHECK(load().images.at({1, 0, 27, 27}) == 5);
  for (const auto& [bytes, message] : {std::pair{labels.substr(0, 9), "cut short"},
                                       {labels + "x", "longer"},
                                       {images, "another header"},
                                       {"\0\0\x08\x01\xff\xff\xff\xff"s, "at most 2^30"},
                                       {"\0\0\x08\x01\x3f\xff\xff\xff"s, "cut short"},
                                       {"\0\0\x08\x01\0\0\0\x01\x01"s, "each of the 1"}}) {
    write_file(folder / "t10k-labels-idx1-ubyte", bytes);
    CHECK(fails_with(load, {message}));
  }
}

TEST_CASE("CIFAR-10 is read from its archive, or from the folder that holds it") {
  const ScratchFolder folder;
  std::filesystem::create_directory(folder / "données 1");
  const std::string path = folder / "données 1/cifar-10-binary.tar.gz";
  write_gzip(path, tar({{"cifar-10-batches-bin/", ""},
                        {"cifar-10-batches-bin/._test_batch.bin", "fork"},
                        {"cifar-10-batches-bin/test_batch.bin", cifar_batch()}}));
  for (const std::string& given : {path, folder / "données 1/"})
    CHECK(load_cifar10(given, Split::Test).images.at({1, 1, 1, 1}) == 42);
  CHECK_ERROR(load_cifar10(path, Split::Train), "expected data_batch_1.bin");
  CHECK_ERROR(load_cifar100(path, Split::Test), "load_cifar100", "expected test.bin");

  std::string bytes = read_file(path);
  write_file(path, bytes.substr(0, bytes.size() - 3));
  CHECK_ERROR(load_cifar10(path, Split::Test), "cut short or damaged");
  bytes[bytes.size() - 6] ^= 1;  // in gzip's checksum
  write_file(path, bytes);
  CHECK_ERROR(load_cifar10(path, Split::Test), "cut short or damaged");
  write_gzip(path, tar({{"cifar-10-batches-py/data_batch_1", "pickle"}}));
  CHECK_ERROR(load_cifar10(path, Split::Test), "Python version", "cifar-10-binary.tar.gz");
  write_file(path, "<html>Not found</html>");
  CHECK_ERROR(load_cifar10(path, Split::Test), "not a tar archive");
  bytes = tar({{"huge", ""}}).replace(124, 3, "777");
  set_tar_checksum(bytes.data());
  write_file(path, bytes);
  CHECK_ERROR(load_cifar10(path, Split::Test), "at most 400000000 bytes");
}

TEST_CASE("CIFAR-100 has its fine labels, and their names if they are there") {
  const ScratchFolder folder;
  std::string records(size_t{10000} * 3074, 3);
  for (size_t i = 0; i < 10000; ++i) records[i * 3074 + 1] = static_cast<char>(i % 100);
  records[3074 + 2] = 42;
  std::string names;
  for (int i = 0; i < 100; ++i) names += "kind " + std::to_string(i) + "\r\n";
  write_file(folder / "meta", "pickle");
  CHECK_ERROR(load_cifar100(folder.path, Split::Test), "Python version", "cifar-100-binary.tar.gz");
  write_file(folder / "test.bin", records);
  write_file(folder / "all.tar", tar({{"x/test.bin", records}, {"x/fine_label_names.txt", names + "\n"}}));
  const ImageSet bare = load_cifar100(folder.path, Split::Test);
  const ImageSet named = load_cifar100(folder / "all.tar", Split::Test);
  CHECK((bare.labels.at({199}) == 99 && named.labels.at({199}) == 99));
  CHECK((bare.images.at({1, 0, 0, 0}) == 42 && named.images.at({1, 0, 0, 0}) == 42));
  CHECK((bare.classes.at(99) == "99" && named.classes.at(99) == "kind 99"));
  write_file(folder / "fine_label_names.txt", "apple\n");
  CHECK_ERROR(load_cifar100(folder.path, Split::Test), "expected 100 lines");
}
