#pragma once

#include <functional>
#include <string>

namespace ballast {

/// Starts as Warning, or as the environment variable BALLAST_LOG says (debug, info, warning, error, off).
enum class LogLevel { Debug, Info, Warning, Error, Off };

/// Drops messages below `level`.
void set_log_level(LogLevel level);
/// Sends messages to `sink` instead of standard error. An empty function restores the default.
void set_log_sink(std::function<void(LogLevel, const std::string&)> sink);

}  // namespace ballast
