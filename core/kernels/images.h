#pragma once

#include <ballast/core/backend/images.h>
#include <ballast/core/kernels/philox.h>

namespace ballast::detail {

struct ImagePlan {
  int64_t source;
  int down, right;
  bool mirror;
  float brightness, contrast;
};
static_assert(sizeof(ImagePlan) == kImagePlanBytes);

// Every choice is a function of the seed, the epoch and the image, so ranks agree without talking.
struct PlanRandom {
  ImagePlan* plans;
  int64_t* batch_labels;
  const int64_t* cursor;
  const int64_t* labels;
  int64_t images, batch, first;
  bool shuffle;
  Augmentation augmentation;

  BALLAST_INLINE void operator()(int64_t i) const {
    const int64_t seed = cursor[0];
    const int64_t epoch = cursor[1] / (images / batch);
    const int64_t place = cursor[1] % (images / batch) * batch + first + i;
    const int64_t source = shuffle ? permuted(place, images, seed, kOrderStream + epoch) : place;
    const RandomBits bits = philox(seed, kJitterStream + epoch, source);
    const auto shift = [&](int word) {
      return static_cast<int>((uint64_t{bits.word[word]} * (2 * augmentation.shift + 1)) >> 32) -
             int(augmentation.shift);
    };
    const auto within = [&](int word, double bound) {
      return float((bits.word[word] * 0x1p-31 - 1) * bound);
    };
    const bool alternate = augmentation.mirror == Mirror::Alternating;
    const int64_t flip =
        philox(seed, kMirrorStream + (alternate ? 0 : epoch), source).word[0] + (alternate ? epoch : 0);
    plans[i] = {source,
                shift(0),
                shift(1),
                augmentation.mirror != Mirror::Never && flip % 2 == 1,
                within(2, augmentation.brightness),
                1 + within(3, augmentation.contrast)};
    batch_labels[i] = labels[source];
  }
};

struct PlanFixed {
  ImagePlan* plans;
  int64_t first;
  ImageView view;

  BALLAST_INLINE void operator()(int64_t i) const {
    plans[i] = {first + i, int(view.down), int(view.right), view.mirror, 0, 1};
  }
};

// Gathers, mirrors, shifts, resizes and normalizes, and writes one pack of the batch per call.
template <class T>
struct Render {
  static constexpr int kPack = kPackSize<T>;
  T* batch;
  int64_t count;
  const uint8_t* images;  // [N, C, H, W]
  const ImagePlan* plans;
  int channels, height, width;
  bool channels_last;
  Divisor out_channels, out_height, out_width;
  float row_step, column_step;
  float mean[kMostImageChannels], inverse_stddev[kMostImageChannels];

  BALLAST_INLINE static int reflect(int i, int size) { return i < 0 ? -i : i >= size ? 2 * size - 2 - i : i; }

  BALLAST_INLINE float value(int64_t index) const {
    const auto [pixel, last_channel] = channels_last ? out_channels.divide(index) : Divisor::Result{index, 0};
    const auto [line, column] = out_width.divide(pixel);
    const auto [plane, row] = out_height.divide(line);
    const auto [image, channel] =
        channels_last ? Divisor::Result{plane, last_channel} : out_channels.divide(plane);
    const ImagePlan& plan = plans[image];
    const uint8_t* source = images + (plan.source * channels + channel) * height * width;
    const auto tap = [&](int y, int x) {
      y = lesser(y, height - 1);
      x = lesser(x, width - 1);
      return float(source[reflect(y + plan.down, height) * width +
                          reflect((plan.mirror ? width - 1 - x : x) + plan.right, width)]);
    };
    const float y = greater((float(int(row)) + 0.5F) * row_step - 0.5F, 0.0F);
    const float x = greater((float(int(column)) + 0.5F) * column_step - 0.5F, 0.0F);
    const int top = int(y);
    const int left = int(x);
    float level = tap(top, left);
    if (row_step != 1 || column_step != 1) {
      const float below = tap(top + 1, left);
      const float upper = level + (x - float(left)) * (tap(top, left + 1) - level);
      const float lower = below + (x - float(left)) * (tap(top + 1, left + 1) - below);
      level = upper + (y - float(top)) * (lower - upper);
    }
    return ((level * (1.0F / 255) - mean[channel]) * inverse_stddev[channel] + plan.brightness) *
           plan.contrast;
  }

  BALLAST_INLINE void operator()(int64_t pack) const {
    const int64_t first = pack * kPack;
    Pack<T, kPack> values;
    BALLAST_UNROLL
    for (int k = 0; k < kPack; ++k) values.at[k] = convert<T>(value(lesser(first + k, count - 1)));
    if (first + kPack <= count) return store(batch + first, values);
    BALLAST_UNROLL
    for (int k = 0; k < kPack; ++k) {
      if (first + k < count) batch[first + k] = values.at[k];
    }
  }
};

template <class Exec>
struct ImageKernels final : ImageBackend {
  void plan_random(const Tensor& plans, const Tensor& labels, const BatchDraw& draw) const override {
    Exec::for_each(plans.size(0),
                   PlanRandom{static_cast<ImagePlan*>(write_bytes(plans)), write<int64_t>(labels),
                              read<int64_t>(draw.cursor), read<int64_t>(draw.labels), draw.labels.numel(),
                              draw.batch, draw.first, draw.shuffle, draw.augmentation});
    Exec::for_each(1, Increment{write<int64_t>(draw.cursor) + 1});
  }

  void plan_fixed(const Tensor& plans, int64_t first, const ImageView& view) const override {
    Exec::for_each(plans.size(0), PlanFixed{static_cast<ImagePlan*>(write_bytes(plans)), first, view});
  }

  void render(const Tensor& batch, const Tensor& images, const Tensor& plans,
              const PixelFormat& format) const override {
    with_float_type(batch.dtype(), [&]<class T>(T) {
      Render<T> render{write<T>(batch),
                       batch.numel(),
                       read<uint8_t>(images),
                       static_cast<const ImagePlan*>(read_bytes(plans)),
                       int(images.size(1)),
                       int(images.size(2)),
                       int(images.size(3)),
                       batch.layout() == Layout::ChannelsLast,
                       Divisor(batch.size(1)),
                       Divisor(batch.size(2)),
                       Divisor(batch.size(3)),
                       float(images.size(2)) / float(batch.size(2)),
                       float(images.size(3)) / float(batch.size(3)),
                       {},
                       {}};
      for (int c = 0; c < render.channels; ++c) {
        render.mean[c] = float(format.mean[c % format.mean.size()]);
        render.inverse_stddev[c] = float(1 / format.stddev[c % format.stddev.size()]);
      }
      Exec::for_each(ceil_div(batch.numel(), render.kPack), render);
    });
  }
};

}  // namespace ballast::detail
