#pragma once

#include <ballast/core/dist/world.h>
#include <ballast/core/error.h>
#include <ballast/core/version.h>

#include <CLI/CLI.hpp>

#include <cstdio>
#include <functional>
#include <iostream>

// What the examples' command lines share.

inline CLI::Validator between(int64_t least, int64_t most) { return CLI::Range(least, most).description(""); }

inline CLI::Option* add_path(CLI::App& app, const std::string& flag, std::string& path,
                             const std::string& help) {
  const auto not_empty = [](const std::string& value) {
    return value.empty() ? "expected a path, got an empty one" : "";
  };
  return app.add_option(flag, path, help)->check(not_empty)->type_name("PATH");
}

inline void add_device(CLI::App& app, std::string& device) {
  app.add_option("--device", device, "Where to run")->check(CLI::IsMember({"auto", "cpu", "cuda"}));
}

// CLI11 would read the 010 of a script that pads its numbers as octal. Call it once all options are added.
inline void read_integers_as_decimal(CLI::App& app) {
  const auto without_zeros = [](std::string& value) {
    const size_t first = std::min(value.find_first_not_of(" +-"), value.size());
    while (value[first] == '0' && value[first + 1] >= '0' && value[first + 1] <= '9') value.erase(first, 1);
    return std::string();
  };
  for (CLI::Option* option : app.get_options()) {
    const std::string type = option->get_type_name();
    if (type.starts_with("INT") || type.starts_with("UINT"))
      option->transform(CLI::Validator(without_zeros, ""));
  }
  for (CLI::App* command : app.get_subcommands(std::function<bool(CLI::App*)>()))
    read_integers_as_decimal(*command);
}

// The whole of main(): `describe` adds the flags and the callbacks. Any error becomes a message and status 1.
inline int run_program(const char* name, const char* purpose, int argc, char** argv,
                       const std::function<void(CLI::App&)>& describe) try {
  CLI::App app(purpose, name);
  app.option_defaults()->always_capture_default()->take_last();
  app.set_version_flag("--version", ballast::build_info,
                       "Show the version, the parts of this build and the devices");
  describe(app);
  read_integers_as_decimal(app);
  if (std::string_view(argv[argc - 1]).ends_with('\r'))
    throw std::runtime_error(
        "the last argument ends in a carriage return; save the script with LF line ends");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
  }
  // A full disk shows only here, since printf() and << go on after a failure.
  if (!std::cout.flush() || std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw std::runtime_error("cannot write to standard output, so it is incomplete; is the disk full?");
  return 0;
} catch (const CLI::RuntimeError& stop) {
  return stop.get_exit_code();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s: %s\n", name, error.what());
  return 1;
}

// Under mpirun, only rank 0 prints and writes. This says whether that is us, and silences the others.
inline bool silence_unless_leader() {
  if (ballast::world()->rank() == 0) return true;
  if (std::freopen("/dev/null", "w", stdout) == nullptr) throw ballast::Error("cannot open /dev/null");
  return false;
}
