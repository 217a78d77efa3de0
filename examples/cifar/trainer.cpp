#include "trainer.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "interrupt.h"

using namespace ballast;

// Checkpoint::load() compares "fixed." tensors with the file's, instead of restoring them.
NamedTensors Settings::state() const {
  const auto number = [](int64_t value) { return full({}, static_cast<double>(value), {DType::Int64}); };
  return {{"fixed.width", number(widths[0])},
          {"fixed.batch", number(batch)},
          {"fixed.steps", number(steps)},
          {"fixed.layers", number(static_cast<int64_t>(layers))},
          {"fixed.sync_bn", number(synchronize_bn ? 1 : 0)}};
}

Trainer::Trainer(const Settings& settings, Recipe& recipe, ImageSet images, const std::string& resume)
    : settings_(settings),
      recipe_(recipe),
      net_(recipe.net()),
      images_(std::move(images)),
      parallel_(net_, {.synchronize_bn = settings.synchronize_bn}),
      loader_(images_, {.batch = settings.batch,
                        .format = recipe.format,
                        .augmentation = recipe.augmentation,
                        .shard = parallel_.shard()}),
      loss_sum_(zeros({}, {.device = images_.images.device()})),
      seen_(settings.classes, images_.images.device()),
      watch_(images_.images.device()),
      resuming_(!resume.empty()) {
  recipe.add_to(checkpoint_.add("model", net_).add("loader", loader_));
  checkpoint_.add("loss_sum", loss_sum_).add("seen", seen_.counts()).add("settings", settings_);
  checkpoint_.add("seed", seed_).add("step", step_).add("microseconds", microseconds_);
  if (resuming_) checkpoint_.load(resume);
  if (!parallel_.leader()) clear_metrics();  // the saved ones are totals

  // A Graph records a step's kernels once, without running them. Replaying it is then a single launch.
  for (int64_t step = 0; step < settings.steps; ++step) {
    graphs_.try_emplace(recipe_.phase(step), images_.images.device(),
                        [this, now = recipe_.phase(step)] { train_step(now); });
  }
}

// One whole step. Nothing in it waits for the device: the batch, the rates and the metrics all live there.
void Trainer::train_step(Phase phase) {
  const Batch batch = loader_.next(phase.first);

  Tape tape;  // records the ops below
  Tensor logits;
  const Tensor loss = recipe_.loss(phase, batch, logits);
  // tape.backward(weight * loss), summed over the ranks if mpirun started several
  parallel_.backward(tape, loss, recipe_.loss_weight);

  recipe_.update();
  net_.zero_grad();
  loss_sum_.add_(loss);
  seen_.add(logits, batch.targets);
}

void Trainer::restart(int64_t seed) {
  seed_ = seed;
  step_ = 0;
  manual_seed(seed);
  recipe_.restart(images_);
  parallel_.broadcast();
  loader_.restart(seed);
}

void Trainer::gather_metrics() {
  parallel_.group().all_reduce(loss_sum_);
  parallel_.group().all_reduce(seen_.counts());
}

void Trainer::clear_metrics() {
  loss_sum_.fill_(0);
  seen_.reset();
}

// Reading a value waits for the device, so it is done once per epoch.
void Trainer::end_epoch(Report& report) {
  watch_.check();
  gather_metrics();
  const int64_t per_epoch = loader_.batches_per_epoch();
  const auto samples = static_cast<double>(((step_ - 1) % per_epoch + 1) * settings_.batch);
  report.epoch((step_ - 1) / per_epoch + 1, step_, loss_sum_.item() / samples, seen_.accuracy());
  clear_metrics();
}

bool Trainer::train(int64_t seed, Report& report, int64_t period, const std::string& path) {
  const Device device = images_.images.device();
  synchronize(device);
  const auto start =
      std::chrono::steady_clock::now() - std::chrono::microseconds(resuming_ ? microseconds_ : 0);
  const auto read_clock = [&] {
    synchronize(device);
    microseconds_ = (std::chrono::steady_clock::now() - start) / std::chrono::microseconds(1);
  };

  if (!std::exchange(resuming_, false)) restart(seed);
  net_.train();

  while (step_ < settings_.steps && !interrupted()) {
    graphs_.at(recipe_.phase(step_)).replay();
    ++step_;
    recipe_.after_step(settings_.steps - step_);
    report.progress(step_, settings_.steps);
    watch_.note(step_, loss_sum_);
    if (step_ % loader_.batches_per_epoch() == 0 || step_ == settings_.steps) end_epoch(report);
    if (period > 0 && step_ % period == 0) {
      read_clock();
      save(path);
    }
  }
  read_clock();
  return step_ == settings_.steps;
}

void Trainer::save(const std::string& path) {
  watch_.check(net_.state());
  gather_metrics();
  if (parallel_.leader()) {
    checkpoint_.save(path);
  } else {
    clear_metrics();
  }
}

// Outside a Tape nothing is recorded, so evaluation needs no special scope.
Scores Trainer::evaluate(const ImageSet& test) {
  net_.eval();
  parallel_.broadcast();  // unless BN is synchronized, each rank has running moments of its own
  ConfusionMatrix plain(settings_.classes, test.images.device());
  ConfusionMatrix voted(settings_.classes, test.images.device());
  constexpr int64_t kBatch = 500;
  const Shard shard = parallel_.shard();
  const int64_t end = shard.first(test.size()) + shard.size(test.size());
  for (int64_t first = shard.first(test.size()); first < end; first += kBatch) {
    const int64_t count = std::min(kBatch, end - first);
    const auto logits = [&](int64_t shift, bool mirror) {
      return net_(image_batch(test, first, count, recipe_.format, {shift, shift, mirror}).inputs);
    };
    // Six views: the image and its two diagonal shifts, each also mirrored. The unshifted pair counts twice.
    const Tensor unchanged = logits(0, false);
    Tensor votes = 2 * (unchanged + logits(0, true));
    for (const int64_t shift : {-1, 1}) votes = votes + logits(shift, false) + logits(shift, true);
    plain.add(unchanged, test.labels.rows(first, count));
    voted.add(votes, test.labels.rows(first, count));
  }
  parallel_.group().all_reduce(plain.counts());
  parallel_.group().all_reduce(voted.counts());
  return {plain.accuracy(), voted.accuracy(), voted.class_accuracies()};
}
