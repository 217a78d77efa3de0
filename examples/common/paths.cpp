#include "paths.h"

#include <ballast/core/error.h>
#include <ballast/core/files.h>

#include <nlohmann/json.hpp>
#include <sys/stat.h>

#include <filesystem>
#include <map>

using namespace ballast;
namespace fs = std::filesystem;

namespace {

// Equal for two paths of one file, whether or not it exists yet. Empty for the likes of /dev/null.
std::string file_identity(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) == 0) {
    const bool stored = S_ISREG(file.st_mode) || S_ISDIR(file.st_mode);
    return stored ? std::to_string(file.st_dev) + ":" + std::to_string(file.st_ino) : "";
  }
  std::error_code ignored;
  return path.empty() ? "" : fs::weakly_canonical(fs::absolute(path, ignored), ignored).string();
}

std::string as_json(const std::string& text, nlohmann::json::error_handler_t for_other_bytes) {
  return nlohmann::json(text).dump(-1, ' ', false, for_other_bytes);
}

}  // namespace

UsedPaths with_role(const std::string& role, const std::vector<std::string>& paths) {
  UsedPaths used;
  used.reserve(paths.size());
  for (const std::string& path : paths) used.push_back({role, path});
  return used;
}

void check_distinct(const UsedPaths& outputs, const UsedPaths& inputs) {
  std::map<std::string, const UsedPath*> written;
  const auto check = [&](const UsedPath& other, const std::string& id) {
    const auto found = written.find(id);
    if (id.empty() || found == written.end()) return;
    throw Error("writing " + found->second->role + " to " + found->second->path + " would replace " +
                other.role + ", " + other.path);
  };
  bool any_exists = false;  // only then can one be an input, of which there may be millions
  for (const UsedPath& output : outputs) {
    const std::string id = file_identity(output.path);
    check(output, id);
    written.emplace(id, &output);
    any_exists = any_exists || (!id.empty() && !id.starts_with('/'));
  }
  for (size_t i = 0; i < inputs.size() && any_exists; ++i) check(inputs[i], file_identity(inputs[i].path));
}

void check_outputs(const UsedPaths& outputs, const UsedPaths& inputs) {
  check_distinct(outputs, inputs);
  for (const UsedPath& output : outputs) {
    if (!output.path.empty()) check_writable(output.path);
  }
}

bool is_utf8(const std::string& text) {
  return as_json(text, nlohmann::json::error_handler_t::replace) ==
         as_json(text, nlohmann::json::error_handler_t::ignore);
}

void check_utf8(const std::vector<std::string>& names) {
  std::string first;
  int64_t count = 0;
  for (const std::string& name : names) {
    if (!is_utf8(name) && ++count == 1) first = as_json(name, nlohmann::json::error_handler_t::replace);
  }
  if (count == 0) return;
  throw Error("expected names in UTF-8, got " + first +
              (count > 1 ? " and " + std::to_string(count - 1) + " more" : "") +
              " in another encoding; rename them, for instance with convmv");
}
