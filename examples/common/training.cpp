#include "training.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <optional>

#include "checks.h"
#include "divergence.h"
#include "history.h"
#include "images.h"
#include "pace.h"
#include "run_settings.h"

using namespace ballast;

namespace {

DType precision(const std::string& name, Device device) {
  if (name == "auto") return device == Device::CUDA ? DType::BFloat16 : DType::Float32;
  return name == "float16" ? DType::Float16 : name == "bfloat16" ? DType::BFloat16 : DType::Float32;
}

AdamW make_optimizer(Module& net, const Tensors& fast, const TrainFlags& flags, int64_t steps) {
  const int64_t warmup = (steps + 9) / 10;
  const Schedule schedule = Schedule::cosine(std::max<int64_t>(steps - warmup, 1)).after_warmup(warmup);
  Tensors rest = net.parameters();
  std::erase_if(rest, [&](const Tensor& x) {
    return std::ranges::any_of(fast, [&](const Tensor& f) { return f.is(x); });
  });
  AdamW optimizer(rest, {.lr = flags.lr, .weight_decay = flags.weight_decay, .schedule = schedule});
  if (!fast.empty())
    optimizer.add_group(fast,
                        {.lr = 10 * flags.lr, .weight_decay = flags.weight_decay, .schedule = schedule});
  return optimizer;
}

std::optional<Augmenter> make_augmenter(const Job& job, const DataLoaderOptions& loader) {
  if (!job.augmentation) return {};
  AugmenterOptions options = *job.augmentation;
  options.format = job.format;
  options.format.layout = loader.layout;
  options.classes = std::ssize(job.train.classes);
  options.seed = loader.seed;
  options.device = loader.device;
  options.shard = loader.shard;
  return Augmenter(options);
}

// Throws for whatever would stop the run later, or spoil its files.
void check_job(const Job& job, const TrainFlags& flags, const RunSettings& settings) {
  const int64_t count = job.train.set->size();
  const bool apart = !flags.test.empty();
  if (count < (apart ? 2 : 10)) {
    throw Error("expected at least 10 images in " + flags.data + ", or 2 with --test, got " +
                std::to_string(count));
  }
  check_distinct(flags.outputs(), flags.inputs);
  check_distinct(flags.outputs(), with_role("the input", job.train.files));
  if (apart) check_distinct(flags.outputs(), with_role("the input", job.test.files));
  check_same_settings(flags.checkpoint, flags.saved, settings);
  if (is_version_1(flags.saved)) {
    note(flags.checkpoint +
         " records only --epochs, --batch, --lr, --weight-decay and --seed. "
         "Other flags take effect as they are now, but for the weights, which are the checkpoint's");
  }
  if (flags.skip_check || flags.resume) return;
  const auto whole = [](const Images& images) {
    return images.open_whole ? images.open_whole() : images.set;
  };
  const auto train = whole(job.train);
  const auto test = apart ? whole(job.test) : nullptr;
  const auto read = [&](int64_t index) {
    SampleRandom random(0, 0, index);
    index < count ? train->get(index, random) : test->get(index - count, random);
  };
  check_each(count + (apart ? test->size() : 0), read, world().get());
}

// Calls `action` with the average in the place of the network's own state.
void with_average(Module& net, const WeightAverage& average, const std::function<void()>& action) {
  const NamedTensors state = net.state();
  Tensors own;
  for (const auto& [name, x] : state) own.push_back(x.detach().clone());
  average.apply();
  action();
  for (size_t i = 0; i < own.size(); ++i) state[i].second.detach().copy_(own[i]);
}

// Says so, and returns true, if the loader has held the epoch back. Threads of its own do that if they hardly
// rest. On the CPU it takes turns with the ops, and does if it has had most of the time.
bool blame_loader(const Pace& pace, const DataLoaderOptions& options) {
  const bool takes_turns = options.workers == 0 && options.device == Device::CPU;
  const int threads = options.workers > 0 ? options.workers : num_threads();
  const double busy = std::min(pace.reading_seconds() / threads / pace.seconds(), 1.0);
  if (busy < (takes_turns ? 0.5 : 0.8)) return false;
  note("the loader limits the speed: its " + std::to_string(threads) + " thread(s) spent " +
       std::to_string(std::lround(100 * busy)) +
       "% of the epoch reading images. More cores or --workers, smaller files, or ballast-finetune's --cache "
       "would help");
  return true;
}

}  // namespace

void fit(Module& net, const Job& job, const TrainFlags& flags) {
  const Device device = parse_device(flags.device);
  RunSettings settings = flags.settings();
  settings.insert(job.facts.begin(), job.facts.end());
  settings["images"] = job.train.identity() + (flags.test.empty() ? " less a tenth" : "");
  check_job(job, flags, settings);

  const Subset most(*job.train.set, tenths(job.train.set->size(), false));
  const Subset tenth(*job.test.set, tenths(job.test.set->size(), true));
  const Dataset& test = flags.test.empty() ? tenth : *job.test.set;
  Pace train(flags.test.empty() ? most : *job.train.set);

  // Synchronized BN makes the ranks learn what one process would.
  net.to(device).to(Layout::ChannelsLast);
  DataParallel parallel(net, {.synchronize_bn = true});
  // Without drop_last, a last batch of one image would give BN nothing to work with.
  const DataLoaderOptions options{.batch = std::min(flags.batch, train.size()),
                                  .drop_last = true,
                                  .seed = static_cast<uint64_t>(flags.seed),
                                  .device = device,
                                  .layout = Layout::ChannelsLast,
                                  .workers = static_cast<int>(flags.workers),
                                  .prefetch = 6,  // three with the GPU's decoders, and three ready for them
                                  .shard = parallel.shard()};
  if (options.batch < options.shard.count) {
    throw Error("expected an image of each batch for each of the " + std::to_string(options.shard.count) +
                " ranks, got batches of " + std::to_string(options.batch));
  }
  DataLoader loader(train, options);
  const int64_t per_epoch = loader.batches_per_epoch();
  const double share = options.shard.share(options.batch);
  AdamW optimizer = make_optimizer(net, job.fast_parameters, flags, flags.epochs * per_epoch);
  MixedPrecision amp(net, precision(flags.precision, device));
  std::optional<WeightAverage> average;
  if (flags.average > 0) average.emplace(net.state());

  std::optional<Augmenter> augment = make_augmenter(job, options);

  int64_t epoch = 0;
  History history(flags, job.score_names);
  Checkpoint checkpoint;
  checkpoint.add("model", net).add("optimizer", optimizer).add("amp", amp).add("loader", loader);
  checkpoint.add("epoch", epoch).add("history", history.loss_and_score());
  if (augment) checkpoint.add("augment", *augment);
  if (average) checkpoint.add("average", *average);
  if (is_version_1(flags.saved)) checkpoint.load(flags.checkpoint);
  checkpoint.add("settings", pack_settings(settings)).add("scores", history.more_scores());
  if (flags.resume && !is_version_1(flags.saved)) checkpoint.load(flags.checkpoint);

  const auto end_epoch = [&](double loss, double images_per_second) {
    net.eval();
    const auto score = [&] { history.add(epoch, loss, job.score(test, options.shard), images_per_second); };
    average ? with_average(net, *average, score) : score();
    if (parallel.leader() && !flags.checkpoint.empty()) checkpoint.save(flags.checkpoint);
    history.print(epoch, images_per_second);
  };

  std::printf("%ld images to train on and %ld to score on, on %s\n", train.size(), test.size(),
              device_name(device).c_str());
  if (options.shard.count > 1) std::printf("each batch is shared among %ld ranks\n", options.shard.count);
  if (flags.resume) std::printf("resuming after epoch %ld of %ld\n", epoch, flags.epochs);
  history.start(flags.resume ? epoch + 1 : 0);
  if (!flags.resume) end_epoch(0, 0);
  LossWatch watch(device, flags.precision == "float16" ? 8 : 0);
  bool blamed = false;
  while (epoch < flags.epochs) {
    net.train();
    train.restart();
    const Tensor total = zeros({}, {.device = device});
    for (const Batch& batch : loader) {
      const auto [images, targets] = augment ? (*augment)(batch) : batch;
      if (loader.position() == 1) history.show(1, images, job.format);
      Tape tape;
      const Tensor loss = job.loss(amp(images), targets);
      parallel.backward(tape, amp.scale(loss), share);
      amp.step({optimizer}, /*max_norm=*/5);
      // The average is short at first, or it would hold on to the initial weights.
      if (average)
        average->update(std::max(1 - flags.average, 9 / (9 + static_cast<double>(loader.position()))));
      total.add_(loss);
      watch.note(loader.position(), loss);
    }
    ++epoch;
    const Tensor mean_loss =
        full({}, total.item() * share / static_cast<double>(per_epoch), {DType::Float64});
    const double images_per_second = static_cast<double>(per_epoch * options.batch) / train.seconds();
    blamed = blamed || blame_loader(train, options);
    watch.check(net.state());
    parallel.group().all_reduce(mean_loss);
    end_epoch(mean_loss.item(), images_per_second);
  }
  if (average) average->apply();
  net.eval();
}
