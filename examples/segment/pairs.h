#pragma once

#include <ballast/ballast.h>

// What the values of a mask mean.
struct Labels {
  int64_t classes = 0;
  int64_t ignore = 255;
};

// The images in `folder`, each with its place below `masks`: the same relative path, ending in .png.
std::vector<std::pair<std::string, std::string>> pair_paths(const std::string& folder,
                                                            const std::string& masks);

// Throws unless it has the image's size and known labels.
ballast::Image read_mask(const std::string& path, const ballast::Image& image, Labels labels);

// A data set of our own: FOLDER/images and FOLDER/masks.
class Pairs : public ballast::Dataset {
 public:
  // With no number of classes, it reads the masks to find the highest label.
  Pairs(const std::string& folder, Labels labels, int64_t size, bool augment);

  int64_t size() const override { return std::ssize(paths_); }
  ballast::Sample get(int64_t index, ballast::SampleRandom& random) const override;
  Labels labels() const { return labels_; }

 private:
  std::vector<std::pair<std::string, std::string>> paths_;
  Labels labels_;
  int64_t size_;
  bool augment_;
};
