#pragma once

#include <ballast/core/version.h>

#include <CLI/CLI.hpp>

#include <cstdio>
#include <functional>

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

// The whole of main(): `describe` adds the flags and the callbacks. Any error becomes one line and status 1.
inline int run_program(const char* name, const char* purpose, int argc, char** argv,
                       const std::function<void(CLI::App&)>& describe) try {
  CLI::App app(purpose, name);
  app.option_defaults()->always_capture_default()->take_last();
  app.set_version_flag("--version", ballast::build_info,
                       "Show the version, the parts of this build and the devices");
  describe(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  }
  return 0;
} catch (const CLI::RuntimeError& stop) {
  return stop.get_exit_code();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s: %s\n", name, error.what());
  return 1;
}
