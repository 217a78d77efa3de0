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
};

// The training recipe; docs/cifar.md explains it and credits its authors. Everything that does not depend on
// the seed is prepared once, by the constructor, and each train() starts afresh in the same memory.
class Recipe {
 public:
  Recipe(const Settings& settings, ballast::ImageSet images);
  Recipe(const Recipe&) = delete;  // the graphs refer to this object

  // Returns the seconds from weight initialization to the end of the last step.
  double train(uint64_t seed, Report& report);
  Scores evaluate(const ballast::ImageSet& test);

 private:
  // What makes one step differ from another: the image size, and whether the stem's bias still learns.
  using Phase = std::pair<int64_t, bool>;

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
  std::map<Phase, ballast::Graph> graphs_;
};
