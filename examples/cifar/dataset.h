#pragma once

#include <ballast/ballast.h>

// Colour images of 32 x 32 pixels.
struct Splits {
  std::string name;
  ballast::ImageSet train;
  ballast::ImageSet test;
};

// `kind` is "cifar10", "cifar100" or "fashion-mnist". An empty `folder` means that data set's usual place.
Splits load_dataset(const std::string& kind, std::string folder);
