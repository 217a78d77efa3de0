#include <ballast/core/files.h>
#include <ballast/core/io/csv.h>
#include <ballast/core/io/detail/chart.h>
#include <ballast/core/io/metrics_log.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

namespace ballast {

using namespace detail;

namespace {

// The shortest form that reads back as the same value, in any locale.
std::string exact(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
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

void MetricsLog::write_svg(const std::string& path) const { write_file(path, line_charts(curves_)); }

}  // namespace ballast
