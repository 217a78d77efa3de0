#pragma once

#include <string>

// Names, such as those of classes, as they must be written to stay text.
namespace ballast {

/// One CSV cell, quoted if need be. One that a spreadsheet would run as a formula gets an apostrophe in
/// front.
std::string csv_text(const std::string& text);
/// For XML and SVG. Bytes that XML cannot hold become U+FFFD.
std::string xml_text(const std::string& text);

}  // namespace ballast
