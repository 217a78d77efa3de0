#pragma once

#include <map>

#include "divergence.h"
#include "recipe.h"
#include "report.h"

// Runs a recipe. Everything that does not depend on the seed is prepared once, by the constructor, and each
// train() starts afresh in the same memory.
class Trainer {
 public:
  // Given a checkpoint to `resume`, the first train() goes on from it.
  Trainer(const Settings& settings, Recipe& recipe, ballast::ImageSet images, const std::string& resume);
  Trainer(const Trainer&) = delete;  // the graphs refer to this object

  // Returns false if it was interrupted. With a `period`, it saves to `path` after every so many steps.
  bool train(int64_t seed, Report& report, int64_t period, const std::string& path);
  int64_t seed() const { return seed_; }
  int64_t step() const { return step_; }
  // From weight initialization to the end of the latest step.
  double seconds() const { return static_cast<double>(microseconds_) * 1e-6; }
  void save(const std::string& path);
  Scores evaluate(const ballast::ImageSet& test);

 private:
  void restart(int64_t seed);
  void train_step(Phase phase);
  void end_epoch(Report& report);
  void gather_metrics();
  void clear_metrics();

  Settings settings_;
  Recipe& recipe_;
  ballast::Module& net_;
  ballast::ImageSet images_;
  ballast::DataParallel parallel_;
  ballast::DeviceLoader loader_;
  ballast::Tensor loss_sum_;
  ballast::ConfusionMatrix seen_;
  LossWatch watch_;
  int64_t seed_ = 0;
  int64_t step_ = 0;
  int64_t microseconds_ = 0;
  ballast::Checkpoint checkpoint_;
  bool resuming_;
  std::map<Phase, ballast::Graph> graphs_;
};
