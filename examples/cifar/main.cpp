// Trains a small convolutional network on CIFAR-10. Read network.h and recipe.cpp for the training itself.
#include <ballast/ballast.h>

#include <cstdio>

#include "command_line.h"
#include "dataset.h"
#include "interrupt.h"
#include "recipe.h"

using namespace ballast;

namespace {

struct Flags {
  std::string data;
  std::string dataset = "cifar10";
  std::string device = "auto";
  std::string preset;
  std::string json;
  std::string save;
  std::string resume;
  int64_t steps = 284;
  int64_t batch = 0;
  int64_t seed = 0;
  int64_t runs = 1;
  bool sync_bn = false;
  bool check_only = false;
};

void describe(CLI::App& app, Flags& flags) {
  add_path(app, "--data", flags.data, "Folder with the data set's files (default: its usual place)");
  app.add_option("--dataset", flags.dataset, "What that folder holds")
      ->check(CLI::IsMember({"cifar10", "fashion-mnist"}));
  add_device(app, flags.device);
  add_path(app, "--resume", flags.resume, "Go on from a checkpoint, with its preset, steps, batch and seed");
  app.add_option("--preset", flags.preset,
                 "Network and batch size (default: fast on a GPU, small on the CPU)")
      ->check(CLI::IsMember({"fast", "small"}));
  app.add_option("--steps", flags.steps, "Training steps")->check(between(1, INT32_MAX));
  app.add_option("--batch", flags.batch, "Images per step (default: 1536 for fast, 512 for small)")
      ->check(between(1, INT32_MAX))
      ->default_str("");
  app.add_option("--seed", flags.seed, "Seed of the first run")->check(between(0, INT32_MAX));
  app.add_option("--runs", flags.runs, "Number of runs, with consecutive seeds")
      ->check(between(1, INT32_MAX));
  app.add_flag("--sync-bn", flags.sync_bn,
               "Under mpirun, normalize over the whole batch, not each rank's share");
  add_path(app, "--json", flags.json, "Write the results to this file");
  add_path(app, "--save", flags.save, "Write a checkpoint after each run, and on Ctrl-C");
  app.add_flag("--check-flags", flags.check_only)->group("");  // for tools/train-cifar.sh
}

Settings preset(const std::string& name) {
  return name == "fast" ? Settings{{64, 256, 256}, 1536} : Settings{{32, 64, 64}, 512};
}

// Flags that were not given come from the checkpoint. Loading it refuses those that differ.
void adopt_checkpoint(const CLI::App& app, Flags& flags) {
  const TensorFile file = load_tensors(flags.resume);
  const auto saved = [&](const std::string& setting) {
    const auto found = file.tensors.find("settings.fixed." + setting);
    if (found == file.tensors.end()) throw Error(flags.resume + " is not a checkpoint of ballast-cifar");
    return found->second.to(DType::Int64).reshape({1}).to_vector<int64_t>()[0];
  };
  if (flags.preset.empty()) flags.preset = saved("width") == preset("fast").widths[0] ? "fast" : "small";
  if (app.count("--steps") == 0) flags.steps = saved("steps");
  if (app.count("--batch") == 0) flags.batch = saved("batch");
  flags.sync_bn |= saved("sync_bn") != 0;
}

void run(const CLI::App& app, Flags flags) {
  // Under mpirun, only rank 0 prints and writes.
  const bool leader = world()->rank() == 0;
  if (!leader && std::freopen("/dev/null", "w", stdout) == nullptr) throw Error("cannot open /dev/null");
  const Device device = parse_device(flags.device);
  if (!flags.resume.empty()) adopt_checkpoint(app, flags);
  if (flags.check_only) return;
  if (flags.preset.empty()) flags.preset = device == Device::CUDA ? "fast" : "small";
  Settings settings = preset(flags.preset);
  settings.steps = flags.steps;
  settings.synchronize_bn = flags.sync_bn;
  if (flags.batch > 0) settings.batch = flags.batch;

  // Both halves are small enough to stay on the device, as bytes.
  const Splits dataset = load_dataset(flags.dataset, flags.data);
  const ImageSet test = dataset.test.to(device);
  Recipe recipe(settings, dataset.train.to(device), flags.resume);
  if (!flags.resume.empty()) {
    if (app.count("--seed") > 0 && flags.seed != recipe.seed())
      throw Error(flags.resume + " holds a run with seed " + std::to_string(recipe.seed()) +
                  ", but --seed is " + std::to_string(flags.seed));
    flags.seed = recipe.seed();
  }
  if (leader) {
    for (const std::string& path : {flags.json, flags.save}) {
      if (!path.empty()) check_writable(path);
    }
  }

  Report report({dataset.name, test.classes, device_name(device), flags.preset, settings.batch,
                 settings.steps, world()->size()});
  catch_interrupts();
  for (int64_t seed = flags.seed; seed < flags.seed + flags.runs; ++seed) {
    if (!recipe.train(seed, report)) {
      const std::string path = flags.save.empty() ? "ballast-cifar.safetensors" : flags.save;
      recipe.save(path);
      std::printf("\nstopped after step %ld; go on with --resume %s\n", recipe.step(), path.c_str());
      std::fflush(stdout);
      world()->all_reduce(zeros({}));  // a rank that left now would take rank 0 with it, in mid-write
      throw CLI::RuntimeError(130);
    }
    if (!flags.save.empty()) recipe.save(flags.save);
    report.run(seed, recipe.seconds(), recipe.evaluate(test));
    if (leader && !flags.json.empty()) report.write_json(flags.json);
  }
  report.summary();
}

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  return run_program("ballast-cifar", "Trains a convolutional network on CIFAR-10.", argc, argv,
                     [&](CLI::App& app) {
                       describe(app, flags);
                       app.callback([&] { run(app, flags); });
                     });
}
