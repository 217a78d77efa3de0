// Times Ballast through its public API, and prints CSV. docs/performance.md has the methods.
#include <iostream>

#include "bench.h"
#include "command_line.h"

using namespace ballast;

int main(int argc, char** argv) {
  std::string device = "auto";
  std::string csv;
  MathOptions math;
  Bench bench{};
  const auto run = [&](void (*suite)(Bench&)) {
    bench.device = parse_device(device);
    set_math_options(math);
    if (!csv.empty()) check_writable(csv);
    std::cerr << device_name(bench.device);
    if (bench.device == Device::CPU) std::cerr << ", " << num_threads() << " threads";
    std::cerr << '\n';
    suite(bench);
    if (!csv.empty()) write_file(csv, bench.table.csv());
  };
  return run_program("ballast-bench", "Times Ballast, and prints CSV.", argc, argv, [&](CLI::App& app) {
    const auto add = [&](const char* name, const char* help, void (*suite)(Bench&)) -> CLI::App& {
      CLI::App& command = *app.add_subcommand(name, help)->callback([&run, suite] { run(suite); });
      add_device(command, device);
      command.add_option("--filter", bench.filter, "Only the rows that hold this text");
      command.add_option("--exclude", bench.exclude, "Leave out the rows that hold this text");
      add_path(command, "--csv", csv, "Also write the rows to this file");
      return command;
    };
    const auto add_profile = [&](CLI::App& command) {
      command
          .add_flag("--profile{op}", bench.profile,
                    "Also print a profile of a step; --profile=module for more")
          ->check(CLI::IsMember({"op", "module"}));
    };
    app.require_subcommand(1);
    add("layers", "The four layer families, forward and backward", bench_layers);
    add("shapes", "The same on 100 awkward random shapes", bench_random_layers);
    CLI::App& models = add("models", "A training step of ResNet-20, -18 and -50", bench_models);
    add_profile(models);
    models.add_flag("--bfloat16", bench.bfloat16, "Use mixed precision on the CPU too");
    CLI::App& networks = add("networks", "A training step of nine networks in plain code", bench_networks);
    add_profile(networks);
    networks.add_option("--trace", bench.trace, "Also save its trace, as this text + the network + .json");
    networks.add_flag("--side-streams", bench.profile_options.side_streams,
                      "Set ProfileOptions::side_streams");
    networks.add_option("--models", bench.models, "Only these networks, separated by commas")
        ->delimiter(',')
        ->take_all()
        ->check(CLI::IsMember(network_names()));
    CLI::App& ops = add("ops", "Ordinary ops and convolutions, forward and backward", bench_ops);
    ops.add_flag("--profile{op}", bench.profile, "Also print a profile of each row")
        ->check(CLI::IsMember({"op"}));
    ops.add_flag("--tf32", math.tf32, "Set MathOptions::tf32");
    ops.add_flag("--winograd", math.winograd, "Set MathOptions::winograd");
    ops.add_flag("--nondeterministic", math.nondeterministic, "Set MathOptions::nondeterministic");
    add("parts", "A training step on a whole batch, in parts, and with recomputation", bench_parts);
    add("scale", "Time and host memory of long tapes and large files", bench_scale);
    add("sizes", "Training steps on pictures whose size changes every time", bench_sizes);
    CLI::App& pipeline =
        add("pipeline", "Training from JPEG files, and from resident tensors", bench_pipeline);
    add_path(pipeline, "--folder", bench.folder,
             "Of class folders; pictures are generated if it is new or empty");
    CLI::App& loader = add("loader", "Reading and transforming images", bench_loader);
    add_path(loader, "folder", bench.folder, "With one sub-folder a class")->required();
  });
}
