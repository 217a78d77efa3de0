#pragma once

#include <ballast/ballast.h>

#include <array>
#include <map>

#include "network.h"
#include "report.h"

struct Settings {
  std::array<int64_t, 3> widths;
  int64_t batch;
  int64_t steps = 284;
  bool synchronize_bn = false;

  ballast::NamedTensors state() const;
};

// The training recipe; docs/cifar.md explains it and credits its authors. Everything that does not depend on
// the seed is prepared once, by the constructor, and each train() starts afresh in the same memory.
class Recipe {
 public:
  // Given a checkpoint to `resume`, the first train() goes on from it.
  Recipe(const Settings& settings, ballast::ImageSet images, const std::string& resume = "");
  Recipe(const Recipe&) = delete;  // the graphs refer to this object

  // Returns false if it was interrupted.
  bool train(int64_t seed, Report& report);
  int64_t seed() const { return seed_; }
  int64_t step() const { return step_; }
  // From weight initialization to the end of the latest step.
  double seconds() const { return static_cast<double>(microseconds_) * 1e-6; }
  void save(const std::string& path);
  Scores evaluate(const ballast::ImageSet& test);

 private:
  // What makes one step differ from another: the image size, and whether the stem's bias still learns.
  using Phase = std::pair<int64_t, bool>;

  void restart(int64_t seed);
  void gather_metrics();
  void clear_metrics();
  Phase phase(int64_t step) const;
  void train_step(Phase phase);
  void average_weights(int64_t steps_left);

  Settings settings_;
  ballast::ImageSet images_;
  ballast::PixelFormat format_;
  Network net_;
  ballast::DataParallel parallel_;
  ballast::DeviceLoader loader_;
  ballast::SGD sgd_;
  ballast::Muon muon_;
  ballast::WeightAverage average_;
  ballast::Tensor loss_sum_;
  ballast::ConfusionMatrix seen_;
  int64_t seed_ = 0;
  int64_t step_ = 0;
  int64_t microseconds_ = 0;
  ballast::Checkpoint checkpoint_;
  bool resuming_;
  std::map<Phase, ballast::Graph> graphs_;
};
