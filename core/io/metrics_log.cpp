#include <ballast/core/base/log.h>
#include <ballast/core/base/strings.h>
#include <ballast/core/detail/pixel_check.h>
#include <ballast/core/files.h>
#include <ballast/core/io/csv.h>
#include <ballast/core/io/detail/chart.h>
#include <ballast/core/io/detail/event_file.h>
#include <ballast/core/io/detail/png_writer.h>
#include <ballast/core/io/metrics_log.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

namespace ballast {

using namespace detail;

namespace {

// Of finite values.
Histogram histogram_of(const std::vector<double>& values) {
  if (values.empty()) return {};
  const auto [least, greatest] = std::ranges::minmax(values);
  // TensorBoard spreads them over 30 of its own, so that a multiple of 30 draws no false ripples.
  const int buckets = least < greatest ? 120 : 1;
  Histogram result{least, greatest, static_cast<double>(values.size())};
  for (int i = 1; i <= buckets; ++i)
    result.upper_edges.push_back(std::lerp(least, greatest, static_cast<double>(i) / buckets));
  result.counts.resize(buckets);
  for (const double value : values) {
    result.sum += value;
    result.sum_of_squares += value * value;
    const auto& edges = result.upper_edges;  // the last bucket includes its upper one
    ++result.counts[std::upper_bound(edges.begin(), edges.end() - 1, value) - edges.begin()];
  }
  return result;
}

constexpr int64_t kImagesInRow = 8;

// The bytes of a batch [N, C, H, W] side by side, as one picture of `size` with its channels last.
std::vector<uint8_t> image_sheet(const Tensor& batch, Size2 size, const PixelFormat& format) {
  const int64_t channels = batch.size(1), height = batch.size(2), width = batch.size(3);
  const std::vector values = batch.to_vector<float>();
  std::vector<uint8_t> sheet(size.height * size.width * channels);
  auto value = values.begin();
  for (int64_t plane = 0; plane < batch.size(0) * channels; ++plane) {
    const int64_t n = plane / channels, c = plane % channels;
    const bool bytes = batch.dtype() == DType::UInt8;
    const double scale = bytes ? 1 : 255 * format.stddev[c % format.stddev.size()];
    const double shift = bytes ? 0 : 255 * format.mean[c % format.mean.size()];
    for (int64_t y = 0; y < height; ++y) {
      const int64_t first = (n / kImagesInRow * height + y) * size.width + n % kImagesInRow * width;
      for (int64_t x = 0; x < width; ++x) {
        const double level = std::round(*value++ * scale + shift);
        sheet[(first + x) * channels + c] = level > 0 ? static_cast<uint8_t>(std::min(level, 255.0)) : 0;
      }
    }
  }
  return sheet;
}

}  // namespace

void MetricsLog::open_tensorboard(const std::string& folder, int64_t first_step) {
  events_ = std::make_shared<EventFile>(folder, first_step);
}

void MetricsLog::add_histogram(int64_t step, const std::string& name, const Tensor& values) {
  expect_tensor("MetricsLog::add_histogram", "the values", values);
  if (!events_) return;
  std::vector finite = values.to_vector();
  if (std::erase_if(finite, [](double value) { return !std::isfinite(value); }) > 0)
    warn_sparingly(text("MetricsLog::add_histogram: '", name, "' has NaN or infinities, which are left out"));
  events_->add_histogram(step, name, histogram_of(finite));
}

void MetricsLog::add_image(int64_t step, const std::string& name, const Tensor& image,
                           const PixelFormat& format) {
  constexpr const char* kOp = "MetricsLog::add_image";
  expect_tensor(kOp, "the image", image);
  Shape shape = image.shape();
  while (image.rank() >= 2 && shape.rank() < 4) shape.insert(shape.begin(), 1);
  expect(shape.rank() == 4 && shape[1] <= 4 && shape.numel() > 0, kOp,
         "expected [H, W], [C, H, W] or [N, C, H, W] with pixels of 1 to 4 channels, got ", image.shape());
  expect(is_floating(image.dtype()) || image.dtype() == DType::UInt8, kOp,
         "expected uint8 or floating-point values, got ", image.dtype());
  check_pixel_format(kOp, format, shape[1]);
  if (!events_) return;
  const Size2 size(((shape[0] - 1) / kImagesInRow + 1) * shape[2],
                   std::min(shape[0], kImagesInRow) * shape[3]);
  const std::vector sheet = image_sheet(image.detach().reshape(shape), size, format);
  events_->add_image(step, name, size, shape[1], png_file(kOp, sheet.data(), size, shape[1]));
}

void MetricsLog::add(int64_t step, const std::string& name, double value) {
  if (events_) events_->add_scalar(step, name, value);
  const auto curve =
      std::find_if(curves_.begin(), curves_.end(), [&](const auto& known) { return known.first == name; });
  (curve != curves_.end() ? *curve : curves_.emplace_back(name, std::map<int64_t, double>())).second[step] =
      value;
}

void MetricsLog::write_csv(const std::string& path) const {
  std::string csv = "step";
  std::set<int64_t> steps;
  for (const auto& [name, points] : curves_) {
    csv += "," + csv_text(name);
    for (const auto& point : points) steps.insert(point.first);
  }
  for (const int64_t step : steps) {
    csv += "\n" + std::to_string(step);
    for (const auto& [name, points] : curves_)
      csv += "," + (points.contains(step) ? exact_text(points.at(step)) : "");
  }
  write_file(path, csv + "\n");
}

void MetricsLog::write_svg(const std::string& path) const { write_file(path, line_charts(curves_)); }

}  // namespace ballast
