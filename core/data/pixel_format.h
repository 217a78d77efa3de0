#pragma once

#include <ballast/core/tensor.h>

namespace ballast {

/// How bytes become a network's input: (byte / 255 - mean) / stddev, with one value or one per channel.
struct PixelFormat {
  std::vector<double> mean{0};
  std::vector<double> stddev{1};
  DType dtype = DType::Float32;
  Layout layout = Layout::ChannelsFirst;  ///< of a batch

  /// What networks pretrained on ImageNet expect.
  static PixelFormat imagenet() { return {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}; }
};

}  // namespace ballast
