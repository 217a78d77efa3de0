#pragma once

#include <ballast/core/data/detail/gzip_file.h>

#include <functional>

namespace ballast::detail {

// Takes a file's name without its folders, and its size. It reads all of the file and returns true, or none.
using TarVisitor = std::function<bool(const std::string& name, int64_t bytes, GzipFile& contents)>;

// Goes through a tar archive, gzipped or not, of at most `most_bytes` when unpacked.
void read_tar(const char* op, const std::filesystem::path& path, int64_t most_bytes, const TarVisitor& visit);

}  // namespace ballast::detail
