// Trains a small convolutional network on CIFAR-10. Read network.h and recipe.cpp for the training itself.
#include <ballast/ballast.h>

#include <CLI/CLI.hpp>

#include <cstdio>

#include "dataset.h"
#include "recipe.h"

using namespace ballast;

namespace {

struct Flags {
  std::string data;
  std::string dataset = "cifar10";
  std::string device = "auto";
  std::string preset;
  std::string json;
  int64_t steps = 284;
  int64_t batch = 0;
  int64_t seed = 0;
  int64_t runs = 1;
  bool sync_bn = false;
  bool check_only = false;
};

void describe(CLI::App& app, Flags& flags) {
  const auto from = [](int64_t least) { return CLI::Range(least, int64_t{INT32_MAX}).description(""); };
  const auto not_empty = [](const std::string& value) {
    return value.empty() ? "expected a path, got an empty one" : "";
  };
  app.add_option("--data", flags.data, "Folder with the data set's files (default: its usual place)")
      ->check(not_empty)
      ->type_name("PATH");
  app.add_option("--dataset", flags.dataset, "What that folder holds")
      ->check(CLI::IsMember({"cifar10", "fashion-mnist"}))
      ->capture_default_str();
  app.add_option("--device", flags.device, "Where to train")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->capture_default_str();
  app.add_option("--preset", flags.preset,
                 "Network and batch size (default: fast on a GPU, small on the CPU)")
      ->check(CLI::IsMember({"fast", "small"}));
  app.add_option("--steps", flags.steps, "Training steps")->check(from(1))->capture_default_str();
  app.add_option("--batch", flags.batch, "Images per step (default: 1536 for fast, 512 for small)")
      ->check(from(1));
  app.add_option("--seed", flags.seed, "Seed of the first run")->check(from(0))->capture_default_str();
  app.add_option("--runs", flags.runs, "Number of runs, with consecutive seeds")
      ->check(from(1))
      ->capture_default_str();
  app.add_flag("--sync-bn", flags.sync_bn,
               "Under mpirun, normalize over the whole batch, not each rank's share");
  app.add_option("--json", flags.json, "Write the results to this file")->check(not_empty)->type_name("FILE");
  app.add_flag("--check-flags", flags.check_only)->group("");  // for tools/train-cifar.sh
}

void run(Flags flags) {
  // Under mpirun, only rank 0 prints and writes.
  if (world()->rank() > 0) {
    if (std::freopen("/dev/null", "w", stdout) == nullptr) throw Error("cannot open /dev/null");
    flags.json.clear();
  }
  const Device device = parse_device(flags.device);
  if (flags.check_only) return;
  if (flags.preset.empty()) flags.preset = device == Device::CUDA ? "fast" : "small";
  Settings settings = flags.preset == "fast" ? Settings{{64, 256, 256}, 1536} : Settings{{32, 64, 64}, 512};
  settings.steps = flags.steps;
  settings.synchronize_bn = flags.sync_bn;
  if (flags.batch > 0) settings.batch = flags.batch;

  // Both halves are small enough to stay on the device, as bytes.
  const Dataset dataset = load_dataset(flags.dataset, flags.data);
  const ImageSet test = dataset.test.to(device);
  Recipe recipe(settings, dataset.train.to(device));

  Report report({dataset.name, test.classes, device_name(device), flags.preset, settings.batch,
                 settings.steps, world()->size()});
  if (!flags.json.empty())
    report.write_json(flags.json);  // a bad path should fail before the training, not after
  for (int64_t seed = flags.seed; seed < flags.seed + flags.runs; ++seed) {
    const double seconds = recipe.train(seed, report);
    report.run(seed, seconds, recipe.evaluate(test));
    if (!flags.json.empty()) report.write_json(flags.json);
  }
  report.summary();
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Trains a convolutional network on CIFAR-10.", "ballast-cifar");
  Flags flags;
  describe(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  }
  run(flags);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "ballast-cifar: %s\n", error.what());
  return 1;
}
