// What it costs to train on a batch in parts.
#include "bench.h"

using namespace ballast;

void bench_parts(Bench& bench) {
  const bool gpu = bench.device == Device::CUDA;
  const int64_t batch = gpu ? 256 : 16;
  const int64_t channels = gpu ? 128 : 32;
  constexpr int kParts = 4;
  const Tensor x = randn({batch, channels, 56, 56},
                         {gpu ? DType::Float16 : DType::Float32, bench.device, Layout::ChannelsLast});
  const Tensor labels = randint(0, channels, {batch}, {DType::Int64, bench.device});

  bench.table.row({"method", "ms", "peak_mib"});
  for (const std::string method : {"whole", "lockstep", "accumulation", "recomputation"}) {
    if (!bench.wants(method)) continue;
    Sequential net;
    for (int i = 0; i < 8; ++i) {
      const AnyModule block = Sequential{Conv2d(channels, channels, 3, {.padding = 1, .bias = false}),
                                         SpatialBN(channels), ReLU()};
      net.add(method == "recomputation" ? AnyModule(Recompute(block)) : block);
    }
    net.add(GlobalAvgPool()).to(bench.device).to(Layout::ChannelsLast);
    SGD sgd(net.parameters(), {.lr = 0.01, .momentum = 0.9});
    const int64_t rows = method == "lockstep" || method == "accumulation" ? batch / kParts : batch;
    const auto part = [&](int i) {
      Tape tape;
      const Tensor loss =
          cross_entropy(net(x.rows(i * rows, rows)), labels.rows(i * rows, rows), {Reduction::Sum});
      tape.backward(loss / static_cast<double>(batch));
    };
    reset_peak_memory(bench.device);
    const double us = replay_us(bench.device, [&] {
      if (method == "lockstep") {
        lockstep(kParts, part);
      } else {
        for (int i = 0; i < batch / rows; ++i) part(i);
      }
      sgd.step();
      sgd.zero_grad();
    });
    bench.table.row({method, fixed(us / 1000, 2), std::to_string(memory_stats(bench.device).peak >> 20)});
  }
}
