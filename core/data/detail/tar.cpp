// Each entry is a header of 512 bytes, and then its contents in whole blocks of that size. Zeros end the
// archive.
#include <ballast/core/data/detail/tar.h>

#include <numeric>

namespace ballast::detail {
namespace {

constexpr int64_t kTarBlock = 512;

struct Header {
  std::array<uint8_t, kTarBlock> bytes{};

  std::string field(size_t first, size_t length) const {
    const auto* start = &bytes[first];
    return {start, std::find(start, start + length, 0)};
  }
  int64_t octal(size_t first, size_t length) const {
    return std::strtoll(field(first, length).c_str(), nullptr, 8);
  }
  int64_t sum(size_t first, size_t length) const {
    return std::accumulate(&bytes[first], &bytes[first] + length, 0);
  }

  std::string name() const { return std::filesystem::path(field(0, 100)).filename(); }
  int64_t size() const { return octal(124, 12); }
  bool is_file() const { return bytes[156] == '0' || bytes[156] == 0; }
  bool is_end() const { return sum(0, kTarBlock) == 0; }
  // The checksum counts its own field as spaces.
  bool intact() const { return size() >= 0 && octal(148, 8) == sum(0, kTarBlock) - sum(148, 8) + 8 * ' '; }
};

}  // namespace

void read_tar(const char* op, const std::filesystem::path& path, int64_t most_bytes,
              const TarVisitor& visit) {
  GzipFile file(op, path);
  int64_t position = 0;
  for (Header header;;) {
    const bool whole = file.read_some(header.bytes.data(), kTarBlock) == kTarBlock;
    if (whole && header.is_end()) break;
    expect(
        whole && header.intact(), op, path,
        position == 0 ? " is not a tar archive; expected a folder or a .tar.gz" : " is cut short or damaged");
    const int64_t padded = (header.size() + kTarBlock - 1) / kTarBlock * kTarBlock;
    position += kTarBlock + padded;
    expect(position <= most_bytes, op, "expected an archive of at most ", most_bytes,
           " bytes unpacked, got more in ", path);
    const bool taken = header.is_file() && visit(header.name(), header.size(), file);
    file.skip(padded - (taken ? header.size() : 0));
  }
  constexpr int64_t kMostPadding = 1 << 24;
  expect(file.skip(kMostPadding) < kMostPadding, op, path, " goes on after the archive's end");
}

}  // namespace ballast::detail
