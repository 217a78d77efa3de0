#pragma once

#include <string>
#include <vector>

// A file that a program reads or writes, and what it is to the user, such as "--weights".
struct UsedPath {
  std::string role;
  std::string path;  // an empty one is not used
};
using UsedPaths = std::vector<UsedPath>;

UsedPaths with_role(const std::string& role, const std::vector<std::string>& paths);

// Throws if an output is an input or another output, however each is spelled or linked.
void check_distinct(const UsedPaths& outputs, const UsedPaths& inputs);
// The same, and throws if an output could not be written.
void check_outputs(const UsedPaths& outputs, const UsedPaths& inputs);

bool is_utf8(const std::string& text);
// Throws with the first of the names that is not UTF-8, which the metadata of a file must be.
void check_utf8(const std::vector<std::string>& names);
