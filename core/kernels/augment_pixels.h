#pragma once

#include <ballast/core/kernels/augment_plan.h>
#include <ballast/core/kernels/byte_normalizer.h>
#include <ballast/core/kernels/kernel.h>

// The kernels of core/ops/augment.h that follow the choices. Results are cut to bytes where torchvision's
// are.
namespace ballast::detail {

// Where the values of a batch [N, C, H, W] lie, in either layout.
struct ImageStrides {
  struct Place {
    int64_t n;
    int y, x;
  };

  int64_t images, pixels;  // the second over all images
  int channels, height, width;
  int64_t strides[4];
  Divisor rows, columns;

  explicit ImageStrides(const Tensor& x)
      : images(x.size(0)),
        pixels(images * x.size(2) * x.size(3)),
        channels(int(x.size(1))),
        height(int(x.size(2))),
        width(int(x.size(3))),
        strides{},
        rows(height),
        columns(width) {
    const Shape steps = x.strides();
    for (int axis = 0; axis < 4; ++axis) strides[axis] = steps[axis];
  }

  BALLAST_INLINE Place place(int64_t pixel) const {
    const Divisor::Result line = columns.divide(pixel), image = rows.divide(line.quotient);
    return {image.quotient, int(image.remainder), int(line.remainder)};
  }
  BALLAST_INLINE int64_t operator()(Place p, int channel = 0) const {
    return p.n * strides[0] + channel * strides[1] + p.y * strides[2] + p.x * strides[3];
  }
  BALLAST_INLINE bool has(float y, float x) const {
    return y >= 0 && y < float(height) && x >= 0 && x < float(width);
  }
  // The image that `n` is mixed with.
  BALLAST_INLINE int64_t before(int64_t n) const { return (n == 0 ? images : n) - 1; }

  // The brightness of a pixel of one or three channels, by ITU-R BT.601.
  BALLAST_INLINE float grey(const uint8_t* pixel) const {
    if (channels == 1) return pixel[0];
    return std::floor(0.2989F * float(pixel[0]) + 0.587F * float(pixel[strides[1]]) +
                      0.114F * float(pixel[2 * strides[1]]));
  }
};

BALLAST_INLINE bool box_has(const PixelBox& box, ImageStrides::Place p) {
  return p.y >= box.top && p.y < box.bottom && p.x >= box.left && p.x < box.right;
}

BALLAST_INLINE bool moves_pixels(ImageAdjustment kind) {
  return kind >= ImageAdjustment::ShearX && kind <= ImageAdjustment::Rotate;
}

// Where a pixel comes from: axis 0 gives the column and 1 the row.
BALLAST_INLINE float moved_from(const ImageStep& step, ImageStrides::Place p, int64_t axis) {
  return step.m[3 * axis] * float(p.x) + step.m[3 * axis + 1] * float(p.y) + step.m[3 * axis + 2];
}

BALLAST_INLINE uint8_t cut_to_byte(float level) { return uint8_t(lesser(greater(level, 0.0F), 255.0F)); }

// At factor 0 a level becomes `other`, and at 1 it stays.
BALLAST_INLINE uint8_t blend_levels(float level, float other, float factor) {
  return cut_to_byte(level * factor + other * (1 - factor));
}

// For a row of an image: each channel's histogram, or for Contrast the sum of grey in the image's first
// count.
struct CountLevels {
  int64_t* counts;
  const uint8_t* x;
  const ImageStep* steps;
  ImageStrides at;

  template <class Team>
  BALLAST_INLINE void operator()(int64_t line, const Team& team) const {
    using Kind = ImageAdjustment;
    const Divisor::Result image = at.rows.divide(line);
    const Kind kind = steps[image.quotient].kind;  // the same for the whole team
    if (kind != Kind::Contrast && kind != Kind::AutoContrast && kind != Kind::Equalize) return;
    int64_t* own = counts + image.quotient * at.channels * 256;
    int64_t sum = 0;
    for (int column = team.rank; column < at.width; column += team.size) {
      const uint8_t* pixel = x + at({image.quotient, int(image.remainder), column});
      if (kind == Kind::Contrast) {
        sum += int(at.grey(pixel));
      } else {
        for (int64_t c = 0; c < at.channels; ++c) atomic_add(own + c * 256 + pixel[c * at.strides[1]], 1);
      }
    }
    sum = team.reduce(sum, Plus{});
    if (team.rank == 0 && sum != 0) atomic_add(own, sum);
  }
};

// What becomes of each level of a channel, for the kinds that need no other pixel or channel.
struct MakeLevelTable {
  uint8_t* tables;
  const int64_t* counts;
  const ImageStep* steps;
  ImageStrides at;

  BALLAST_INLINE void operator()(int64_t plane) const {
    using Kind = ImageAdjustment;
    const int64_t image = plane / at.channels, area = int64_t{at.height} * at.width;
    const Kind kind = steps[image].kind;
    const float amount = steps[image].amount;
    const int64_t* count = counts + plane * 256;
    const float mean = float(counts[image * at.channels * 256]) / float(area);
    int darkest = 0, lightest = 255;
    if (kind == Kind::AutoContrast || kind == Kind::Equalize) {
      while (count[darkest] == 0) ++darkest;
      while (count[lightest] == 0) --lightest;
    }
    const int64_t per_level = (area - count[lightest]) / 255;
    int64_t darker = 0;
    for (int level = 0; level < 256; darker += count[level++]) {
      int result = level;
      if (kind == Kind::Brightness) result = blend_levels(float(level), 0, amount);
      if (kind == Kind::Contrast) result = blend_levels(float(level), mean, amount);
      if (kind == Kind::Posterize) result = level & (0xFF00 >> int(amount));
      if (kind == Kind::Solarize && float(level) >= amount) result = 255 - level;
      if (kind == Kind::AutoContrast && darkest < lightest)
        result = (level - darkest) * 255 / (lightest - darkest);
      if (kind == Kind::Equalize && per_level > 0)
        result = int(lesser<int64_t>((darker + per_level / 2) / per_level, 255));
      tables[plane * 256 + level] = uint8_t(result);
    }
  }
};

// One pixel, in all its channels. `y` has the layout of `x`.
struct AdjustPixel {
  uint8_t* y;
  const uint8_t* x;
  const uint8_t* tables;
  const ImageStep* steps;
  ImageStrides at;
  bool bilinear;

  BALLAST_INLINE float tap(int64_t n, int channel, float row, float column) const {
    return at.has(row, column) ? float(x[at({n, int(row), int(column)}, channel)]) : 0;
  }

  BALLAST_INLINE uint8_t moved(const ImageStep& step, ImageStrides::Place p, int channel) const {
    const float column = moved_from(step, p, 0), row = moved_from(step, p, 1);
    if (!bilinear) return uint8_t(tap(p.n, channel, std::rint(row), std::rint(column)));
    const float top = std::floor(row), left = std::floor(column), down = row - top, right = column - left;
    const float upper = tap(p.n, channel, top, left) * (1 - right) + tap(p.n, channel, top, left + 1) * right;
    const float lower =
        tap(p.n, channel, top + 1, left) * (1 - right) + tap(p.n, channel, top + 1, left + 1) * right;
    return cut_to_byte(std::rint(upper * (1 - down) + lower * down));
  }

  // Away from a 3x3 blur that weighs the centre 5 and the others 1. The border stays.
  BALLAST_INLINE uint8_t sharpened(float factor, ImageStrides::Place p, int channel) const {
    const uint8_t level = x[at(p, channel)];
    if (p.y == 0 || p.x == 0 || p.y == at.height - 1 || p.x == at.width - 1) return level;
    int sum = 4 * level;
    for (int k = 0; k < 9; ++k) sum += x[at({p.n, p.y + k / 3 - 1, p.x + k % 3 - 1}, channel)];
    return cut_to_byte(float(level) + (std::rint(float(sum) / 13) - float(level)) * (1 - factor));
  }

  // Hue counts sixths of a turn from red. A channel is greatest within one sixth of its own hue, least from
  // two on, and linear between. Turning keeps the greatest and the least level.
  BALLAST_INLINE uint8_t turned(float turns, const uint8_t* pixel, int channel) const {
    const float r = pixel[0], g = pixel[at.strides[1]], b = pixel[2 * at.strides[1]];
    const float high = greater(r, greater(g, b)), range = high - lesser(r, lesser(g, b));
    if (range == 0) return pixel[0];
    const float hue = high == r ? (g - b) / range : high == g ? 2 + (b - r) / range : 4 + (r - g) / range;
    const float away = hue + 6 * turns - 2 * float(channel);
    const float distance = std::fabs(away - 6 * std::rint(away / 6));
    const float level = high - range * lesser(greater(distance - 1, 0.0F), 1.0F);
    return cut_to_byte(level * (255.999F / 255));  // bins of equal width, as torchvision leaves [0, 1]
  }

  BALLAST_INLINE void operator()(int64_t index) const {
    using Kind = ImageAdjustment;
    const ImageStrides::Place p = at.place(index);
    const ImageStep step = steps[p.n];
    const uint8_t* pixel = x + at(p);
    for (int c = 0; c < at.channels; ++c) {
      const uint8_t level = pixel[c * at.strides[1]];
      uint8_t& result = y[at(p, c)];
      if (moves_pixels(step.kind)) {
        result = moved(step, p, c);
      } else if (step.kind == Kind::Sharpness) {
        result = sharpened(step.amount, p, c);
      } else if (step.kind == Kind::Saturation && at.channels == 3) {
        result = blend_levels(level, at.grey(pixel), step.amount);
      } else if (step.kind == Kind::Hue && at.channels == 3) {
        result = turned(step.amount, pixel, c);
      } else {
        result = tables[(p.n * at.channels + c) * 256 + level];
      }
    }
  }
};

// A weight of 0 or 1 takes one value as it is, whatever the other.
template <class A>
BALLAST_INLINE A mixed(A own, A other, float weight) {
  return weight == 1 ? own : weight == 0 ? other : own * A(weight) + other * (1 - A(weight));
}

// The element types are switches at run time: this kernel waits for memory, and each type would cost its time
// to compile.
template <class A>
struct FinishPixel {
  void* y;
  const void* x;
  const ImageFinish* finishes;
  ImageStrides to, from;
  DType to_type, from_type;
  A erased_value;
  bool noise;
  ByteNormalizer<A> normalize;

  BALLAST_NOINLINE static float normal(uint64_t seed, int channel, ImageStrides::Place p) {
    const RandomBits bits = philox(seed, uint64_t(channel), uint64_t(p.y) << 32 | uint64_t(p.x));
    return std::sqrt(-2 * std::log(open_unit(bits.word[0]))) * std::cos(kTurn * open_unit(bits.word[1]));
  }

  // Before mixing.
  BALLAST_INLINE A value(ImageStrides::Place p, int c) const {
    const ImageFinish& finish = finishes[p.n];
    if (box_has(finish.erased, p)) return erased_value + A(noise ? normal(finish.noise_seed, c, p) : 0);
    const int64_t i = from({p.n, p.y, finish.mirror ? from.width - 1 - p.x : p.x}, c);
    if (from_type == DType::UInt8) return normalize(A(static_cast<const uint8_t*>(x)[i]), c);
    if (from_type == DType::Float16) return convert<A>(static_cast<const Float16*>(x)[i]);
    if (from_type == DType::BFloat16) return convert<A>(static_cast<const BFloat16*>(x)[i]);
    return static_cast<const A*>(x)[i];
  }

  BALLAST_INLINE void operator()(int64_t index) const {
    const ImageStrides::Place p = to.place(index), other{to.before(p.n), p.y, p.x};
    const float weight = box_has(finishes[p.n].pasted, p) ? 0 : finishes[p.n].own_pixel;
    for (int c = 0; c < to.channels; ++c) {
      const A result = mixed(weight > 0 ? value(p, c) : 0, weight < 1 ? value(other, c) : 0, weight);
      if (to_type == DType::Float16) {
        static_cast<Float16*>(y)[to(p, c)] = convert<Float16>(result);
      } else if (to_type == DType::BFloat16) {
        static_cast<BFloat16*>(y)[to(p, c)] = convert<BFloat16>(result);
      } else {
        static_cast<A*>(y)[to(p, c)] = result;
      }
    }
  }
};

// Goes back through pasting, mirroring and moving, to the nearest pixel.
struct FollowPixel {
  char* y;
  const char* x;
  const char* fill;
  const ImageStep* steps;
  const ImageFinish* finishes;
  ImageStrides at;
  int element_bytes;

  BALLAST_INLINE void operator()(int64_t index) const {
    const ImageStrides::Place p = at.place(index);
    ImageStrides::Place source = p;
    if (box_has(finishes[p.n].pasted, p)) source.n = at.before(p.n);
    if (finishes[source.n].mirror) source.x = at.width - 1 - p.x;
    bool inside = true;
    if (steps != nullptr && moves_pixels(steps[source.n].kind)) {
      const float column = std::rint(moved_from(steps[source.n], source, 0));
      const float row = std::rint(moved_from(steps[source.n], source, 1));
      inside = at.has(row, column);
      if (inside) source = {source.n, int(row), int(column)};
    }
    for (int c = 0; c < at.channels; ++c) {
      const char* value = inside ? x + at(source, c) * element_bytes : fill;
      for (int byte = 0; byte < element_bytes; ++byte) y[at(p, c) * element_bytes + byte] = value[byte];
    }
  }
};

template <class A>
struct MixTarget {
  A* y;
  const A* values;  // or else labels
  const int64_t* labels;
  const ImageFinish* finishes;
  int64_t count;
  Divisor width;
  Faults* faults;

  BALLAST_INLINE A value(int64_t n, int64_t k) const {
    return labels != nullptr ? A(labels[n] == k ? 1 : 0) : values[n * width.value() + k];
  }

  BALLAST_INLINE void operator()(int64_t index) const {
    const Divisor::Result place = width.divide(index);
    const int64_t n = place.quotient, k = place.remainder;
    if (labels != nullptr && k == 0 && (labels[n] < 0 || labels[n] >= width.value()))
      note_out_of_range(&faults->labels, labels[n], width.value());
    y[index] = mixed(value(n, k), value((n == 0 ? count : n) - 1, k), finishes[n].own_target);
  }
};

}  // namespace ballast::detail
