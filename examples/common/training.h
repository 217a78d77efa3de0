#pragma once

#include <ballast/ballast.h>

#include <functional>

constexpr int64_t kLargestSize = 4096;

struct TrainFlags {
  int64_t size;
  int64_t epochs;
  int64_t batch;
  double lr;
  std::string data{};
  std::string test{};
  std::string model{};
  std::string metrics{};
  std::string checkpoint{};
  bool resume = false;
  std::string device = "auto";
  std::string precision = "auto";
  int64_t seed = 0;
  int workers = 0;

  const std::string& test_folder() const { return test.empty() ? data : test; }
};

// What differs from one job to another.
struct Job {
  const ballast::Dataset& train;  // flags.data, augmented
  const ballast::Dataset& test;   // flags.test_folder(), not augmented
  std::function<ballast::Tensor(const ballast::Tensor& output, const ballast::Tensor& targets)> loss;
  std::string score_name;
  // A fraction, over one epoch of the loader. The network is in inference mode.
  std::function<double(ballast::DataLoader& test)> score;
  ballast::Tensors fast_parameters{};  // these learn at ten times the rate
};

// Moves `net` to the device and trains it: AdamW, a warm-up and a cosine, clipping and mixed precision.
void fit(ballast::Module& net, const Job& job, const TrainFlags& flags);
