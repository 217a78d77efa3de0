#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ballast {

/// Where downloads and convolution plans are kept: $BALLAST_CACHE_DIR, $XDG_CACHE_HOME/ballast or
/// ~/.cache/ballast, whichever is set first. Empty if none is.
std::string cache_folder();

/// The whole of a file of up to 2 GiB.
std::string read_file(const std::string& path);

/// Writes `pieces` one after another. The file is replaced whole or not at all, even if the process is
/// killed.
void write_file(const std::string& path, const std::vector<std::string_view>& pieces);
inline void write_file(const std::string& path, std::string_view contents) {
  write_file(path, std::vector{contents});
}

/// Throws if write_file() could not create `path`, and leaves it as it is. Call it before a long run.
void check_writable(const std::string& path);

}  // namespace ballast
