// Times Ballast through its public API, and prints CSV. docs/performance.md has the methods.
#include <CLI/CLI.hpp>

#include <iostream>

#include "bench.h"

using namespace ballast;

int main(int argc, char** argv) try {
  CLI::App app("Times Ballast, and prints CSV.", "ballast-bench");
  std::string device = "auto";
  std::string filter;
  std::string csv;
  std::string folder;
  void (*suite)(Bench&) = nullptr;
  const auto add = [&](const char* name, const char* help, void (*function)(Bench&)) {
    CLI::App& command = *app.add_subcommand(name, help)->callback([&suite, function] { suite = function; });
    command.add_option("--device", device, "Where to run")->check(CLI::IsMember({"auto", "cpu", "cuda"}));
    command.add_option("--filter", filter, "Only the rows that hold this text");
    command.add_option("--csv", csv, "Also write the rows to this file")->type_name("FILE");
    return &command;
  };
  add("layers", "The four layer families, forward and backward", bench_layers);
  add("shapes", "The same on 100 awkward random shapes", bench_random_layers);
  add("models", "A training step of ResNet-20, -18 and -50", bench_models);
  add("parts", "A training step on a whole batch, in parts, and with recomputation", bench_parts);
  add("scale", "Time and host memory of long tapes and large files", bench_scale);
  add("loader", "Reading and transforming images", bench_loader)
      ->add_option("folder", folder, "With one sub-folder a class")
      ->required();
  try {
    app.require_subcommand(1)->parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  }
  Bench bench{parse_device(device), filter, folder, {}};
  if (!csv.empty()) check_writable(csv);
  std::cerr << device_name(bench.device);
  if (bench.device == Device::CPU) std::cerr << ", " << num_threads() << " threads";
  std::cerr << '\n';
  suite(bench);
  if (!csv.empty()) write_file(csv, bench.table.csv());
  return 0;
} catch (const std::exception& error) {
  std::cerr << "ballast-bench: " << error.what() << '\n';
  return 1;
}
