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

// For training: a random part with at least `least_area` of the image, mirrored half the time.
ballast::ImageTransform random_crops(int64_t size, double least_area);
// For scoring: the middle, once the shorter side is `shorter` pixels.
ballast::ImageTransform centre_crops(int64_t size, int64_t shorter);

// For scoring and predicting: in order, in small batches.
ballast::DataLoader ordered_loader(const ballast::Dataset& data, ballast::Device device, int workers = 0);

// Image files without labels.
class ImageFiles : public ballast::Dataset {
 public:
  // Throws if there is none in `path`.
  ImageFiles(const std::string& path, ballast::ImageTransform transform);

  int64_t size() const override { return std::ssize(paths_); }
  ballast::Sample get(int64_t index, ballast::SampleRandom& random) const override {
    return {transform_(ballast::read_image(paths_[index]), random)};
  }
  const std::vector<std::string>& paths() const { return paths_; }

 private:
  std::vector<std::string> paths_;
  ballast::ImageTransform transform_;
};
