#include <ballast/core/io/escape.h>

#include <nlohmann/json.hpp>

namespace ballast {

std::string csv_text(const std::string& text) {
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return text.find_first_of(",;\"\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

std::string xml_text(const std::string& text) {
  using nlohmann::json;
  const std::string valid = json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
  std::string escaped;
  for (const char c : valid) {
    if (std::string_view("<>&\"'").find(c) != std::string::npos) {
      escaped += "&#" + std::to_string(c) + ";";
    } else {
      escaped += static_cast<unsigned char>(c) < ' ' ? "\uFFFD" : std::string(1, c);
    }
  }
  for (const char* banned : {"\uFFFE", "\uFFFF"}) {
    for (size_t at = 0; (at = escaped.find(banned, at)) != std::string::npos;)
      escaped.replace(at, 3, "\uFFFD");
  }
  return escaped;
}

}  // namespace ballast
