#pragma once

#include <ballast/ballast.h>

// An encoder that halves the map three times, and a decoder that takes in each size again on its way back, as
// in U-Net. Every normalization is an InPlaceABN, so a convolution and its activation keep one tensor.
class Segmenter : public ballast::Module {
 public:
  explicit Segmenter(int64_t classes) : head_(kWidth, classes, 1) {
    down_.add(block(3, kWidth, 1));
    for (int64_t width = kWidth; width < 8 * kWidth; width *= 2) {
      down_.add(block(width, 2 * width, 2));
      up_.add(block(3 * width, width, 1));
    }
  }

  // Scores [N, classes, H, W] for images of any size.
  ballast::Tensor forward(const ballast::Tensor& images) override {
    ballast::Tensors maps{down_[0](images)};
    for (size_t level = 1; level < down_.size(); ++level) maps.push_back(down_[level](maps.back()));
    ballast::Tensor x = maps.back();
    for (size_t level = up_.size(); level-- > 0;) {
      const ballast::Tensor& skip = maps[level];
      x = up_[level](ballast::concat({interpolate(x, {skip.size(2), skip.size(3)}), skip}, 1));
    }
    return head_(x);
  }

 protected:
  void members(ballast::Members& list) override {
    list.module("down", down_);
    list.module("up", up_);
    list.module("head", head_);
  }

 private:
  static constexpr int64_t kWidth = 16;

  static ballast::Sequential block(int64_t in, int64_t out, int64_t stride) {
    using namespace ballast;
    return {Conv2d(in, out, 3, {.stride = stride, .padding = 1, .bias = false}), InPlaceABN(out),
            Conv2d(out, out, 3, {.padding = 1, .bias = false}), InPlaceABN(out)};
  }

  ballast::Sequential down_;
  ballast::Sequential up_;
  ballast::Conv2d head_;
};
