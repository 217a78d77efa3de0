#pragma once

#include <ballast/ballast.h>

#include <array>
#include <memory>

struct Settings {
  std::array<int64_t, 3> widths;
  int64_t batch;
  int64_t steps;
  ballast::ResNetLayers layers = ballast::ResNetLayers::ReLU;
  bool synchronize_bn = false;
  int64_t classes = 10;

  ballast::NamedTensors state() const;
};

// What makes one step's kernels differ from another's: the image size, and whether the stem's bias still
// learns.
using Phase = std::pair<int64_t, bool>;

// A network and the way that it learns. docs/cifar.md explains the two recipes, and credits their authors.
class Recipe {
 public:
  virtual ~Recipe() = default;

  virtual ballast::Module& net() = 0;
  virtual void add_to(ballast::Checkpoint& checkpoint) = 0;
  // Starts afresh in the same memory.
  virtual void restart(const ballast::ImageSet& images) = 0;
  virtual Phase phase(int64_t /*step*/) const { return {32, false}; }
  // Summed over the batch.
  virtual ballast::Tensor loss(Phase phase, const ballast::Batch& batch, ballast::Tensor& logits) = 0;
  virtual void update() = 0;
  // Outside the captured step.
  virtual void after_step(int64_t /*steps_left*/) {}

  ballast::PixelFormat format{{0.4914, 0.4822, 0.4465},
                              {0.247, 0.2435, 0.2616},
                              ballast::DType::Float32,
                              ballast::Layout::ChannelsLast};
  ballast::Augmentation augmentation;
  double loss_weight = 1;
};

// 94% in a few epochs.
std::unique_ptr<Recipe> quick_recipe(const Settings& settings, ballast::Device device);
// ResNet-20, as it was first trained.
std::unique_ptr<Recipe> classic_recipe(const Settings& settings, ballast::Device device);
