#include <ballast/core/detail/check.h>
#include <ballast/core/files.h>
#include <ballast/core/io/escape.h>
#include <ballast/core/io/metrics_log.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

namespace ballast {

using namespace detail;

namespace {

constexpr int kWidth = 640;
constexpr int kPanelHeight = 220;

// The shortest form that reads back as the same value, in any locale.
std::string exact(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

// An axis whose ticks are 1, 2 or 5 times a power of ten apart.
struct ChartScale {
  double low, high, tick;

  ChartScale(double least, double most, double finest) {
    const double span = std::max({most / 5 - least / 5, std::abs(most) * 1e-4, finest});
    const double power = std::pow(10.0, std::floor(std::log10(span)));
    tick = power * (span <= power ? 1 : span <= 2 * power ? 2 : span <= 5 * power ? 5 : 10);
    low = std::floor(least / tick);
    high = std::max(std::ceil(most / tick), low + 1);
  }

  int ticks() const { return static_cast<int>(high - low); }
  double label(int i) const { return (low + i) * tick; }
  double place(double value, double from, double to) const {
    return std::round(10 * (from + (to - from) * (value / tick - low) / (high - low))) / 10;
  }
};

std::string panel(const std::string& name, const std::map<int64_t, double>& points) {
  constexpr int kLeft = 70, kRight = kWidth - 25, kTop = 35, kBottom = kPanelHeight - 30;
  std::string svg = text("<text x='", kLeft, "' y='22' font-weight='bold'>", xml_text(name), "</text>\n");
  std::vector<double> finite;
  for (const auto& [step, value] : points) {
    if (std::isfinite(value)) finite.push_back(value);
  }
  if (finite.empty()) return svg;
  const ChartScale x(static_cast<double>(points.begin()->first), static_cast<double>(points.rbegin()->first),
                     1);
  const ChartScale y(*std::min_element(finite.begin(), finite.end()),
                     *std::max_element(finite.begin(), finite.end()), 1e-12);
  for (int i = 0; i <= y.ticks(); ++i) {
    const double level = y.place(y.label(i), kBottom, kTop);
    svg += text("<path d='M", kLeft, " ", level, "H", kRight, "' stroke='#ddd'/><text x='", kLeft - 6,
                "' y='", level + 4, "' text-anchor='end'>", y.label(i), "</text>\n");
  }
  for (int i = 0; i <= x.ticks(); ++i)
    svg += text("<text x='", x.place(x.label(i), kLeft, kRight), "' y='", kBottom + 18,
                "' text-anchor='middle'>", x.label(i), "</text>\n");
  svg +=
      "<path fill='none' stroke='#1f5fa8' stroke-width='2' stroke-linecap='round' stroke-linejoin='round' "
      "d='";
  bool drawing = false;
  for (const auto& [step, value] : points) {
    // "h0" makes a lone point show as a dot.
    if (std::isfinite(value))
      svg += text(drawing ? "L" : "M", x.place(static_cast<double>(step), kLeft, kRight), " ",
                  y.place(value, kBottom, kTop), drawing ? "" : "h0");
    drawing = std::isfinite(value);
  }
  return svg + "'/>\n";
}

}  // namespace

void MetricsLog::add(int64_t step, const std::string& name, double value) {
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
      csv += "," + (points.contains(step) ? exact(points.at(step)) : "");
  }
  write_file(path, csv + "\n");
}

void MetricsLog::write_svg(const std::string& path) const {
  std::string svg =
      text("<svg xmlns='http://www.w3.org/2000/svg' data-ballast-version='1' width='", kWidth, "' height='",
           kPanelHeight * curves_.size(),
           "' font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n");
  for (size_t i = 0; i < curves_.size(); ++i)
    svg += text("<g transform='translate(0 ", i * kPanelHeight, ")'>\n",
                panel(curves_[i].first, curves_[i].second), "</g>\n");
  write_file(path, svg + "</svg>\n");
}

}  // namespace ballast
