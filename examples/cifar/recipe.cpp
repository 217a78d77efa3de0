#include "recipe.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "interrupt.h"

using namespace ballast;

namespace {

constexpr int64_t kStemBiasSteps = 7;

// The recipe was tuned for 284 steps. Its milestones keep their proportions in a run of another length.
int64_t decay_steps(const Settings& settings) {
  return std::llround(static_cast<double>(settings.steps) * 272 / 284);
}

Schedule decay(const Settings& settings) { return Schedule::linear_decay(decay_steps(settings), 0.05); }

// The loss is a sum over the batch, so weight decay grows with it.
double weight_decay(const Settings& settings) { return 1.0418e-6 * static_cast<double>(settings.batch); }

// Tensor cores want half precision with the channels last. A CPU is fastest in float32.
PixelFormat pixel_format(Device device) {
  return {{0.4914, 0.4822, 0.4465},
          {0.247, 0.2435, 0.2616},
          device == Device::CUDA ? DType::Float16 : DType::Float32,
          Layout::ChannelsLast};
}

Network make_network(const Settings& settings, Device device) {
  Network net(settings.widths);
  net.to(device).to(Layout::ChannelsLast);
  return net;
}

// Biases and the head learn by SGD, in groups with rates of their own.
SGD make_sgd(Network& net, const Settings& settings) {
  const auto options = [&](double lr, const Schedule& schedule) {
    return SGDOptions{.lr = lr,
                      .momentum = 0.825,
                      .nesterov = true,
                      .weight_decay = weight_decay(settings) / lr,
                      .schedule = schedule};
  };
  SGD sgd(net.body_parameters(1), options(0.0573, decay(settings)));
  sgd.add_group({net.stem.bias}, options(0.0573, Schedule::linear_decay(kStemBiasSteps)));
  sgd.add_group({net.head.weight}, options(0.5415, decay(settings)));
  return sgd;
}

// The filters learn by Muon. Their norms are reset now and then, less often as the run goes on.
Muon make_muon(Network& net, const Settings& settings, DType dtype) {
  int64_t last = 0;
  const Schedule rescale(settings.steps, [&](int64_t step) {
    const bool due = step + 1 - last >= 2 + 15 * (step + 1) / decay_steps(settings);
    if (due) last = step + 1;
    return due ? 1 : 0;
  });
  return {net.body_parameters(4),
          {.lr = 0.2255,
           .momentum = 0.655,
           .weight_decay = weight_decay(settings),
           .schedule = decay(settings),
           .iterations = 3,
           .coefficients = {3.4576, -4.7391, 2.0843},
           .dtype = dtype,
           .rescale = rescale}};
}

}  // namespace

// Checkpoint::load() compares "fixed." tensors with the file's, instead of restoring them.
NamedTensors Settings::state() const {
  const auto number = [](int64_t value) { return full({}, static_cast<double>(value), {DType::Int64}); };
  return {{"fixed.width", number(widths[0])},
          {"fixed.batch", number(batch)},
          {"fixed.steps", number(steps)},
          {"fixed.sync_bn", number(synchronize_bn ? 1 : 0)}};
}

Recipe::Recipe(const Settings& settings, ImageSet images, const std::string& resume)
    : settings_(settings),
      images_(std::move(images)),
      format_(pixel_format(images_.images.device())),
      net_(make_network(settings, images_.images.device())),
      parallel_(net_, {.synchronize_bn = settings.synchronize_bn}),
      loader_(
          images_,
          {.batch = settings.batch,
           .format = format_,
           .augmentation = {.mirror = Mirror::Alternating, .shift = 2, .brightness = 0.14, .contrast = 0.13},
           .shard = parallel_.shard()}),
      sgd_(make_sgd(net_, settings)),
      muon_(make_muon(net_, settings, format_.dtype)),
      average_(net_.state()),
      loss_sum_(zeros({}, {.device = images_.images.device()})),
      seen_(10, images_.images.device()),
      resuming_(!resume.empty()) {
  checkpoint_.add("model", net_)
      .add("sgd", sgd_)
      .add("muon", muon_)
      .add("average", average_)
      .add("loader", loader_);
  checkpoint_.add("loss_sum", loss_sum_).add("seen", seen_.counts()).add("settings", settings_);
  checkpoint_.add("seed", seed_).add("step", step_).add("microseconds", microseconds_);
  if (resuming_) checkpoint_.load(resume);
  if (!parallel_.leader()) clear_metrics();  // the saved ones are totals

  // A Graph records a step's kernels once, without running them. Replaying it is then a single launch.
  for (int64_t step = 0; step < settings.steps; ++step) {
    graphs_.try_emplace(phase(step), images_.images.device(), [this, now = phase(step)] { train_step(now); });
  }
}

// Small images first: they are cheaper, and good enough to start with.
Recipe::Phase Recipe::phase(int64_t step) const {
  return {24 + 4 * (step * 284 / settings_.steps / 96), step < kStemBiasSteps};
}

// One whole step. Nothing in it waits for the device: the batch, the rates and the metrics all live there.
void Recipe::train_step(Phase phase) {
  net_.stem.bias.requires_grad_(phase.second);
  const Batch batch = loader_.next(phase.first);

  Tape tape;  // records the ops below
  const Tensor logits = net_(batch.images);
  const Tensor loss =
      cross_entropy(logits, batch.labels, {.reduction = Reduction::Sum, .label_smoothing = 0.09});
  parallel_.backward(tape, loss, 1);  // tape.backward(loss), summed over the ranks if mpirun started several

  sgd_.step();
  muon_.step();
  net_.zero_grad();
  loss_sum_.add_(loss);
  seen_.add(logits, batch.labels);
}

// Over the last 20 steps, the network is pulled back towards its own average every fourth step.
void Recipe::average_weights(int64_t steps_left) {
  if (settings_.steps <= 20 || steps_left > 20 || steps_left % 4 != 0) return;
  average_.update(steps_left == 20 ? 1 : 0.3);
  average_.apply();
}

void Recipe::restart(int64_t seed) {
  seed_ = seed;
  step_ = 0;
  microseconds_ = 0;
  manual_seed(seed);
  net_.reset_parameters();
  const Batch sample =
      image_batch(images_, 0, std::min<int64_t>(5000, images_.size()), {format_.mean, format_.stddev});
  net_.stem.weight.copy_(whitening_filters(sample.images, 2, 5e-4));
  parallel_.broadcast();
  loader_.restart(seed);
  sgd_.reset();
  muon_.reset();
}

void Recipe::gather_metrics() {
  parallel_.group().all_reduce(loss_sum_);
  parallel_.group().all_reduce(seen_.counts());
}

void Recipe::clear_metrics() {
  loss_sum_.fill_(0);
  seen_.reset();
}

bool Recipe::train(int64_t seed, Report& report) {
  const Device device = images_.images.device();
  synchronize(device);
  const auto start = std::chrono::steady_clock::now();

  if (!std::exchange(resuming_, false)) restart(seed);
  net_.train();
  const int64_t per_epoch = loader_.batches_per_epoch();
  while (step_ < settings_.steps && !interrupted()) {
    graphs_.at(phase(step_)).replay();
    ++step_;
    average_weights(settings_.steps - step_);
    report.progress(step_, settings_.steps);
    if (step_ % per_epoch != 0 && step_ != settings_.steps) continue;
    // Reading a value waits for the device, so it is done once per epoch.
    gather_metrics();
    const auto samples = static_cast<double>(((step_ - 1) % per_epoch + 1) * settings_.batch);
    report.epoch((step_ - 1) / per_epoch + 1, step_, loss_sum_.item() / samples, seen_.accuracy());
    clear_metrics();
  }
  synchronize(device);
  microseconds_ += (std::chrono::steady_clock::now() - start) / std::chrono::microseconds(1);
  return step_ == settings_.steps;
}

void Recipe::save(const std::string& path) {
  gather_metrics();
  if (parallel_.leader()) {
    checkpoint_.save(path);
  } else {
    clear_metrics();
  }
}

// Outside a Tape nothing is recorded, so evaluation needs no special scope.
Scores Recipe::evaluate(const ImageSet& test) {
  net_.eval();
  parallel_.broadcast();  // unless BN is synchronized, each rank has running moments of its own
  ConfusionMatrix plain(10, test.images.device());
  ConfusionMatrix voted(10, test.images.device());
  constexpr int64_t kBatch = 500;
  const Shard shard = parallel_.shard();
  const int64_t end = shard.first(test.size()) + shard.size(test.size());
  for (int64_t first = shard.first(test.size()); first < end; first += kBatch) {
    const int64_t count = std::min(kBatch, end - first);
    const auto logits = [&](int64_t shift, bool mirror) {
      return net_(image_batch(test, first, count, format_, {shift, shift, mirror}).images);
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
