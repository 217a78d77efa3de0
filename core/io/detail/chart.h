#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace ballast::detail {

// An SVG file with a panel for each named curve.
std::string line_charts(const std::vector<std::pair<std::string, std::map<int64_t, double>>>& curves);

// A name as XML text. Bytes that XML cannot hold become U+FFFD.
std::string xml_text(const std::string& text);

}  // namespace ballast::detail
