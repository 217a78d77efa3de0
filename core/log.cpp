#include <ballast/core/base/environment.h>
#include <ballast/core/base/log.h>

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <array>
#include <map>
#include <mutex>

namespace ballast {
namespace {

spdlog::level::level_enum to_spdlog(LogLevel level) {
  using namespace spdlog::level;
  return std::array{debug, info, warn, err, off}.at(static_cast<size_t>(level));
}

// Our own logger, outside spdlog's registry, so that a program's use of spdlog is not disturbed.
struct Log {
  spdlog::logger logger{"ballast", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()};
  std::mutex mutex;
  std::function<void(LogLevel, const std::string&)> sink;
  std::map<std::string, int64_t> repeats;  // of the warnings that this sink has had

  Log() {
    logger.set_pattern("%n: %^%l%$: %v");
    std::string wanted = detail::environment("BALLAST_LOG");
    if (wanted.empty()) wanted = "warning";
    const auto level = spdlog::level::from_str(wanted);
    const bool known = level != spdlog::level::off || wanted == "off";
    logger.set_level(known ? level : spdlog::level::warn);
    if (!known) logger.warn("BALLAST_LOG: expected debug, info, warning, error or off, got '{}'", wanted);
  }
};

Log& the_log() {
  static Log& log = *new Log;  // never destroyed: destructors of static objects may log
  return log;
}

}  // namespace

void set_log_level(LogLevel level) { the_log().logger.set_level(to_spdlog(level)); }

void set_log_sink(std::function<void(LogLevel, const std::string&)> sink) {
  const std::lock_guard lock(the_log().mutex);
  the_log().sink = std::move(sink);
  the_log().repeats.clear();
}

void detail::log_message(LogLevel level, const std::string& message) {
  Log& log = the_log();
  if (level == LogLevel::Off || !log.logger.should_log(to_spdlog(level))) return;
  std::unique_lock lock(log.mutex);
  const auto sink = log.sink;
  lock.unlock();
  if (sink) {
    sink(level, message);
  } else {
    log.logger.log(to_spdlog(level), "{}", message);
  }
}

void detail::warn_sparingly(const std::string& message) {
  constexpr int64_t kMostRepeats = 5;
  if (!the_log().logger.should_log(spdlog::level::warn)) return;
  std::unique_lock lock(the_log().mutex);
  const int64_t count = ++the_log().repeats[message];
  lock.unlock();
  if (count <= kMostRepeats)
    log_message(LogLevel::Warning, count < kMostRepeats ? message : message + " (not shown again)");
}

}  // namespace ballast
