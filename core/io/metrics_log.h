#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace ballast {

/// Named curves, such as the loss and the accuracy at each epoch.
class MetricsLog {
 public:
  /// Sets one point. Curves need not share their steps.
  void add(int64_t step, const std::string& name, double value);

  /// A column "step", then one for each curve, with an empty cell where it has no point.
  void write_csv(const std::string& path) const;
  /// One panel for each curve. Values that are not finite leave a gap.
  void write_svg(const std::string& path) const;

 private:
  std::vector<std::pair<std::string, std::map<int64_t, double>>> curves_;
};

}  // namespace ballast
