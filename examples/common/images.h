#pragma once

// How the examples read images.
#include <ballast/ballast.h>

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
