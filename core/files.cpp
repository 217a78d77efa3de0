#include <ballast/core/detail/check.h>
#include <ballast/core/detail/environment.h>
#include <ballast/core/files.h>

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>

namespace ballast {

using namespace detail;

namespace {

// A pipe or a terminal must not be replaced.
bool written_in_place(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) && !std::filesystem::is_regular_file(path, ignored);
}

// Returns errno, or 0.
int write_pieces(const std::string& path, const std::vector<std::string_view>& pieces, bool to_disk) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) return errno;
  bool good = true;
  for (const std::string_view piece : pieces) {
    good = good && (piece.empty() || std::fwrite(piece.data(), 1, piece.size(), file) == piece.size());
  }
  good = good && std::fflush(file) == 0 && (!to_disk || fsync(fileno(file)) == 0);
  const int error = good ? 0 : errno;
  return std::fclose(file) != 0 && error == 0 ? errno : error;
}

}  // namespace

std::string cache_folder() {
  if (std::string folder = environment("BALLAST_CACHE_DIR"); !folder.empty()) return folder;
  if (const std::string base = environment("XDG_CACHE_HOME"); !base.empty()) return base + "/ballast";
  const std::string home = environment("HOME");
  return home.empty() ? home : home + "/.cache/ballast";
}

std::string read_file(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  expect(!error, "read_file", "cannot read '", path, "': ", error.message());
  expect(size <= INT32_MAX, "read_file", "expected less than 2 GiB in '", path, "', got ", size, " bytes");
  std::string contents(size, '\0');
  std::ifstream file(path, std::ios::binary);
  expect(file.read(contents.data(), static_cast<std::streamsize>(size)).good(), "read_file", "cannot read '",
         path, "'");
  return contents;
}

void write_file(const std::string& path, const std::vector<std::string_view>& pieces) {
  namespace fs = std::filesystem;
  static std::atomic<int> serial{0};
  std::error_code ignored;
  int error = 0;
  if (written_in_place(path)) {
    error = write_pieces(path, pieces, false);
  } else {
    const fs::path resolved = fs::weakly_canonical(path, ignored);  // a link stays a link
    const std::string target = resolved.empty() ? path : resolved.string();
    const std::string draft = text(target, ".", getpid(), "-", serial++, ".part");
    error = write_pieces(draft, pieces, true);
    if (error == 0 && std::rename(draft.c_str(), target.c_str()) != 0) error = errno;
    if (error != 0) fs::remove(draft, ignored);
  }
  expect(error == 0, "write_file", "cannot write '", path, "': ", std::strerror(error));
}

void check_writable(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code ignored;

  const fs::path folder = fs::weakly_canonical(fs::absolute(path, ignored), ignored).parent_path() / ".";
  int error = access(written_in_place(path) ? path.c_str() : folder.c_str(), W_OK) == 0 ? 0 : errno;
  if (path.empty()) error = ENOENT;
  if (path.ends_with('/') || fs::is_directory(path, ignored)) error = EISDIR;
  expect(error == 0, "check_writable", "cannot write '", path, "': ", std::strerror(error));
}

}  // namespace ballast
