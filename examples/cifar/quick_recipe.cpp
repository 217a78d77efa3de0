#include <algorithm>

#include "network.h"
#include "recipe.h"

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

Network make_network(const Settings& settings, Device device) {
  Network net(settings.widths, settings.classes);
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
  return Muon(net.body_parameters(4), {.lr = 0.2255,
                                       .momentum = 0.655,
                                       .weight_decay = weight_decay(settings),
                                       .schedule = decay(settings),
                                       .iterations = 3,
                                       .coefficients = {3.4576, -4.7391, 2.0843},
                                       .dtype = dtype,
                                       .rescale = rescale});
}

class QuickRecipe : public Recipe {
 public:
  // Tensor cores want half precision. A CPU is fastest in float32.
  QuickRecipe(const Settings& settings, Device device, DType dtype)
      : steps_(settings.steps),
        net_(make_network(settings, device)),
        sgd_(make_sgd(net_, settings)),
        muon_(make_muon(net_, settings, dtype)),
        average_(net_.state()) {
    format.dtype = dtype;
    augmentation = {.mirror = Mirror::Alternating, .shift = 2, .brightness = 0.14, .contrast = 0.13};
  }

  Module& net() override { return net_; }
  void add_to(Checkpoint& checkpoint) override {
    checkpoint.add("sgd", sgd_).add("muon", muon_).add("average", average_);
  }

  void restart(const ImageSet& images) override {
    net_.reset_parameters();
    const Batch sample =
        image_batch(images, 0, std::min<int64_t>(5000, images.size()), {format.mean, format.stddev});
    net_.stem.weight.copy_(whitening_filters(sample.inputs, 2, 5e-4));
    sgd_.reset();
    muon_.reset();
  }

  // Small images first: they are cheaper, and good enough to start with.
  Phase phase(int64_t step) const override {
    return {24 + 4 * (step * 284 / steps_ / 96), step < kStemBiasSteps};
  }

  Tensor loss(Phase phase, const Batch& batch, Tensor& logits) override {
    net_.stem.bias.requires_grad_(phase.second);
    logits = net_(batch.inputs);
    return cross_entropy(logits, batch.targets, {.reduction = Reduction::Sum, .label_smoothing = 0.09});
  }

  void update() override {
    sgd_.step();
    muon_.step();
  }

  // Over the last 20 steps, the network is pulled back towards its own average every fourth step.
  void after_step(int64_t steps_left) override {
    if (steps_ <= 20 || steps_left > 20 || steps_left % 4 != 0) return;
    average_.update(steps_left == 20 ? 1 : 0.3);
    average_.apply();
  }

 private:
  int64_t steps_;
  Network net_;
  SGD sgd_;
  Muon muon_;
  WeightAverage average_;
};

}  // namespace

std::unique_ptr<Recipe> quick_recipe(const Settings& settings, Device device) {
  return std::make_unique<QuickRecipe>(settings, device,
                                       device == Device::CUDA ? DType::Float16 : DType::Float32);
}
