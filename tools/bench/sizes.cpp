// Eager training steps on pictures whose size changes every time, as in detection.
#include <algorithm>

#include "bench.h"
#include "trainee.h"

using namespace ballast;

void bench_sizes(Bench& bench) {
  constexpr int kSizes = 24;
  ResNet net = resnet18(1000);
  Trainee trainee(net, bench.device);
  const Tensor labels = randint(0, 10, {8}, {DType::Int64, bench.device});
  int64_t reserved = 0;
  // The median and the longest time, in milliseconds.
  const auto visit_sizes = [&](int first, int end) {
    std::vector<double> times;
    for (int i = first; i < end; ++i) {
      SampleRandom random(0, 0, i);
      const Tensor x = randn({8, 3, 400 + random.below(200), 520 + random.below(260)},
                             {DType::Float32, bench.device, Layout::ChannelsLast});
      times.push_back(1000 * seconds_of(bench.device, [&] { trainee.step({x, labels}); }));
      reserved = std::max(reserved, memory_stats(bench.device).reserved);
    }
    std::ranges::sort(times);
    return std::pair(times[times.size() / 2], times.back());
  };
  bench.table.row({"sizes", "median_ms", "longest_ms", "peak_mib", "reserved_mib"});
  for (const auto& [sizes, first, end] :
       {std::tuple("first", 0, 1), {"new", 1, kSizes}, {"known", 0, kSizes}}) {
    const auto [median, longest] = visit_sizes(first, end);
    if (!bench.wants(sizes)) continue;
    bench.table.row({sizes, fixed(median), fixed(longest),
                     std::to_string(memory_stats(bench.device).peak >> 20), std::to_string(reserved >> 20)});
  }
}
