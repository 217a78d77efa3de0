#include "recipe.h"

using namespace ballast;

namespace {

// PReLU's slopes get no weight decay, which would turn them into ReLUs.
SGD make_sgd(Module& net, int64_t steps) {
  Tensors weights;
  Tensors slopes;
  for (const auto& [name, x] : net.named_parameters())
    (name.ends_with("prelu.weight") ? slopes : weights).push_back(x);
  const Schedule schedule = Schedule(steps, [=](int64_t step) {
    return 2 * step < steps ? 1 : 4 * step < 3 * steps ? 0.1 : 0.01;
  });
  SGD sgd(weights, {.lr = 0.1, .momentum = 0.9, .weight_decay = 1e-4, .schedule = schedule});
  if (!slopes.empty()) sgd.add_group(slopes, {.lr = 0.1, .momentum = 0.9, .schedule = schedule});
  return sgd;
}

class ClassicRecipe : public Recipe {
 public:
  ClassicRecipe(const Settings& settings, Device device)
      : net_(resnet20(settings.classes, settings.layers)),
        sgd_(make_sgd(net_.to(device).to(Layout::ChannelsLast), settings.steps)) {
    if (device == Device::CUDA) format.dtype = DType::BFloat16;
    augmentation = {.mirror = Mirror::Random, .shift = 4};
    loss_weight = 1 / static_cast<double>(settings.batch);
  }

  Module& net() override { return net_; }
  void add_to(Checkpoint& checkpoint) override { checkpoint.add("sgd", sgd_); }

  void restart(const ImageSet& /*images*/) override {
    net_.reset_parameters();
    sgd_.reset();
  }

  Tensor loss(Phase /*phase*/, const Batch& batch, Tensor& logits) override {
    logits = net_(batch.inputs);
    return cross_entropy(logits, batch.targets, {.reduction = Reduction::Sum});
  }

  void update() override { sgd_.step(); }

 private:
  ResNet net_;
  SGD sgd_;
};

}  // namespace

std::unique_ptr<Recipe> classic_recipe(const Settings& settings, Device device) {
  return std::make_unique<ClassicRecipe>(settings, device);
}
