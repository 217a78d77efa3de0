#pragma once

#include <ballast/core/data/augmentation.h>
#include <ballast/core/data/pixel_format.h>
#include <ballast/core/ops/launch.h>

namespace ballast::detail {

// A batch is made in two steps: one plan per image, kImagePlanBytes each, then the pixels.
constexpr int64_t kImagePlanBytes = 32;

// Plans a part of a training batch, gathers its labels, and advances the cursor.
struct PlanRandomImages {
  Tensor plans, batch_labels;
  Tensor cursor;  // int64 [2]: the seed, and the number of batches drawn so far
  Tensor labels;  // of the whole set
  int64_t batch;
  int64_t first;  // this rank's first position in the batch
  bool shuffle;
  Augmentation augmentation;

  template <class Exec>
  void run() const;
};

struct PlanFixedImages {
  Tensor plans;
  int64_t first;
  ImageView view;

  template <class Exec>
  void run() const;
};

struct RenderImages {
  Tensor batch, images, plans;
  const PixelFormat& format;

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/byte_normalizer.h>
#include <ballast/core/kernels/kernel.h>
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

// Gathers, mirrors, shifts, resizes and normalizes.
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
  ByteNormalizer<float> normalize;

  // Where an output row or column lies in the shifted image.
  struct Between {
    int before;
    float fraction;

    BALLAST_INLINE Between(int64_t place, float step) {
      const float exact = greater((float(int(place)) + 0.5F) * step - 0.5F, 0.0F);
      before = int(exact);
      fraction = exact - float(before);
    }
    BALLAST_INLINE float blend(float first, float second) const {
      return first + fraction * (second - first);
    }
  };

  BALLAST_INLINE static int reflect(int i, int size) { return i < 0 ? -i : i >= size ? 2 * size - 2 - i : i; }
  BALLAST_INLINE int source_row(const ImagePlan& plan, int y) const {
    return reflect(lesser(y, height - 1) + plan.down, height);
  }
  BALLAST_INLINE int source_column(const ImagePlan& plan, int x) const {
    x = lesser(x, width - 1);
    return reflect((plan.mirror ? width - 1 - x : x) + plan.right, width);
  }
  BALLAST_INLINE const uint8_t* source_plane(const ImagePlan& plan, int64_t channel) const {
    return images + (plan.source * channels + channel) * height * width;
  }
  BALLAST_INLINE float normalized(float level, const ImagePlan& plan, int64_t channel) const {
    return (normalize(level, channel) + plan.brightness) * plan.contrast;
  }

  BALLAST_INLINE float value(int64_t index) const {
    const auto [pixel, last_channel] = channels_last ? out_channels.divide(index) : Divisor::Result{index, 0};
    const auto [line, column] = out_width.divide(pixel);
    const auto [plane, row] = out_height.divide(line);
    const auto [image, channel] =
        channels_last ? Divisor::Result{plane, last_channel} : out_channels.divide(plane);
    const ImagePlan& plan = plans[image];
    const uint8_t* source = source_plane(plan, channel);
    const Between y(row, row_step);
    const Between x(column, column_step);
    const auto tap = [&](int down, int right) {
      return float(source[source_row(plan, y.before + down) * width + source_column(plan, x.before + right)]);
    };
    float level = tap(0, 0);
    if (row_step != 1 || column_step != 1)
      level = y.blend(x.blend(level, tap(0, 1)), x.blend(tap(1, 0), tap(1, 1)));
    return normalized(level, plan, channel);
  }

  // For a CPU: one image, each plane resized first across and then down.
  void operator()(int64_t image, Solo /*team*/) const {
    const ImagePlan plan = plans[image];
    const int64_t rows = out_height.value();
    const int64_t columns = out_width.value();
    const int64_t step = channels_last ? channels : 1;
    std::vector<float> narrowed(height * columns);
    for (int channel = 0; channel < channels; ++channel) {
      const uint8_t* source = source_plane(plan, channel);
      for (int64_t column = 0; column < columns; ++column) {
        const Between x(column, column_step);
        const uint8_t* left = source + source_column(plan, x.before);
        const uint8_t* right = source + source_column(plan, x.before + 1);
        for (int64_t y = 0; y < height; ++y)
          narrowed[y * columns + column] = x.blend(left[y * width], right[y * width]);
      }
      T* plane = batch + image * channels * rows * columns + channel * (channels_last ? 1 : rows * columns);
      for (int64_t row = 0; row < rows; ++row) {
        const Between y(row, row_step);
        const float* upper = &narrowed[source_row(plan, y.before) * columns];
        const float* lower = &narrowed[source_row(plan, y.before + 1) * columns];
        for (int64_t i = 0; i < columns; ++i)
          plane[(row * columns + i) * step] =
              convert<T>(normalized(y.blend(upper[i], lower[i]), plan, channel));
      }
    }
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
void PlanRandomImages::run() const {
  Exec::for_each(plans.size(0),
                 PlanRandom{static_cast<ImagePlan*>(write_bytes(plans)), write<int64_t>(batch_labels),
                            read<int64_t>(cursor), read<int64_t>(labels), labels.numel(), batch, first,
                            shuffle, augmentation});
  Exec::for_each(1, Increment{write<int64_t>(cursor) + 1});
}

template <class Exec>
void PlanFixedImages::run() const {
  Exec::for_each(plans.size(0), PlanFixed{static_cast<ImagePlan*>(write_bytes(plans)), first, view});
}

template <class Exec>
void RenderImages::run() const {
  with_float_type(batch.dtype(), [&]<class T>(T) {
    const Render<T> render{write<T>(batch),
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
                           ByteNormalizer<float>(format)};
    if constexpr (Exec::kVectorizes) {
      Exec::for_each_team(batch.size(0), batch.shape().numel(1), render);
    } else {
      Exec::for_each(ceil_div(batch.numel(), render.kPack), render);
    }
  });
}

}  // namespace ballast::detail
#endif
