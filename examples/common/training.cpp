#include "training.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "divergence.h"
#include "images.h"

using namespace ballast;

namespace {

// Every tenth sample of a data set, or the other nine.
class Tenths : public Dataset {
 public:
  Tenths(const Dataset& all, bool held_out) : all_(all), held_out_(held_out) {}

  int64_t size() const override { return held_out_ ? all_.size() / 10 : all_.size() - all_.size() / 10; }
  Sample get(int64_t index, SampleRandom& random) const override {
    return all_.get(held_out_ ? 10 * index + 9 : index + index / 9, random);
  }

 private:
  const Dataset& all_;
  bool held_out_;
};

DType precision(const std::string& name, Device device) {
  if (name == "auto") return device == Device::CUDA ? DType::BFloat16 : DType::Float32;
  return name == "float16" ? DType::Float16 : name == "bfloat16" ? DType::BFloat16 : DType::Float32;
}

AdamW make_optimizer(Module& net, const Tensors& fast, double lr, int64_t steps) {
  const int64_t warmup = (steps + 9) / 10;
  const Schedule schedule = Schedule::cosine(std::max<int64_t>(steps - warmup, 1)).after_warmup(warmup);
  Tensors rest = net.parameters();
  std::erase_if(rest, [&](const Tensor& x) {
    return std::ranges::any_of(fast, [&](const Tensor& f) { return f.is(x); });
  });
  AdamW optimizer(rest, {.lr = lr, .schedule = schedule});
  if (!fast.empty()) optimizer.add_group(fast, {.lr = 10 * lr, .schedule = schedule});
  return optimizer;
}

// Each row of `history` is an epoch's loss and score. Row 0 has the untrained score.
void write_metrics(const std::string& path, const Tensor& history, int64_t epochs,
                   const std::string& score_name) {
  MetricsLog log;
  for (int64_t epoch = 0; epoch <= epochs; ++epoch) {
    if (epoch > 0) log.add(epoch, "loss", history.at({epoch, 0}));
    log.add(epoch, score_name, history.at({epoch, 1}));
  }
  log.write_csv(path + ".csv");
  log.write_svg(path + ".svg");
}

}  // namespace

void fit(Module& net, const Job& job, const TrainFlags& flags) {
  const Device device = parse_device(flags.device);
  check_writable(flags.model);
  const Tenths most(job.train, false);
  const Tenths tenth(job.test, true);
  const Dataset& train = flags.test.empty() ? most : job.train;
  const Dataset& test = flags.test.empty() ? tenth : job.test;
  if (train.size() < 2 || test.size() < 1) {
    throw Error("expected at least 10 images in " + flags.data + ", or 2 with --test, got " +
                std::to_string(job.train.size()));
  }

  // Without drop_last, a last batch of one image would give BN nothing to work with.
  DataLoader loader(train, {.batch = std::min(flags.batch, train.size()),
                            .drop_last = true,
                            .seed = static_cast<uint64_t>(flags.seed),
                            .device = device,
                            .layout = Layout::ChannelsLast,
                            .workers = flags.workers});
  DataLoader test_loader = ordered_loader(test, device, flags.workers);
  const int64_t per_epoch = loader.batches_per_epoch();
  net.to(device).to(Layout::ChannelsLast);
  AdamW optimizer = make_optimizer(net, job.fast_parameters, flags.lr, flags.epochs * per_epoch);
  MixedPrecision amp(net, precision(flags.precision, device));

  int64_t epoch = 0;
  const Tensor history = zeros({flags.epochs + 1, 2}, {DType::Float64});
  Checkpoint checkpoint;
  checkpoint.add("model", net).add("optimizer", optimizer).add("amp", amp).add("loader", loader);
  checkpoint.add("epoch", epoch).add("history", history);
  if (flags.resume) checkpoint.load(flags.checkpoint);

  const auto end_epoch = [&](double loss) {
    net.eval();
    const double score = 100 * job.score(test_loader);
    history.rows(epoch, 1).copy_(from_values({1, 2}, {loss, score}, history.options()));
    if (!flags.metrics.empty()) write_metrics(flags.metrics, history, epoch, job.score_name);
    if (!flags.checkpoint.empty()) checkpoint.save(flags.checkpoint);
    if (epoch == 0) std::printf("untrained               %s %6.2f%%\n", job.score_name.c_str(), score);
    if (epoch > 0)
      std::printf("epoch %3ld  loss %6.4f  %s %6.2f%%\n", epoch, loss, job.score_name.c_str(), score);
    std::fflush(stdout);
  };

  std::printf("%ld images to train on and %ld to score on, on %s\n", train.size(), test.size(),
              device_name(device).c_str());
  if (!flags.resume) end_epoch(0);
  LossWatch watch(device, flags.precision == "float16" ? 8 : 0);
  while (epoch < flags.epochs) {
    net.train();
    const Tensor total = zeros({}, {.device = device});
    for (const auto& [images, targets] : loader) {
      Tape tape;
      const Tensor loss = job.loss(amp(images), targets);
      tape.backward(amp.scale(loss));
      amp.step({optimizer}, /*max_norm=*/5);
      total.add_(loss);
      watch.note(loader.position(), loss);
    }
    ++epoch;
    watch.check(net.state());
    end_epoch(total.item() / static_cast<double>(per_epoch));
  }
  net.eval();
}
