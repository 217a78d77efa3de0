#pragma once

#include <ballast/core/kernels/channel_op.h>

#include <array>
#include <vector>

namespace ballast::detail {

// Below this many items, waking the threads costs more than they save.
constexpr int64_t kParallelItems = 2048;

// A task is a tile of adjacent channels over a chunk of their positions. The cut depends on the shape alone,
// so the sums have the same bits for any number of threads.
template <class Op>
class CpuChannelPass {
 public:
  CpuChannelPass(const ChannelGeometry& geometry, const Op& op)
      : geometry_(geometry),
        op_(op),
        positions_(geometry.outer * geometry.inner),
        tile_(geometry.inner == 1 ? kTile : 1),
        tiles_(ceil_div(geometry.channels, tile_)),
        chunks_(greater<int64_t>(
            1, lesser(kTasks / greater<int64_t>(tiles_ * geometry.batches, 1), positions_ / kRun))) {}

  void run() const {
    const int64_t channels = geometry_.batches * geometry_.channels;
    std::vector<Sums> partials(Op::kSums > 0 && chunks_ > 1 ? chunks_ * channels : 0);
    const int64_t tasks = geometry_.batches * tiles_ * chunks_;
#pragma omp parallel for schedule(static) if (channels * positions_ >= 4 * kParallelItems)
    for (int64_t task = 0; task < tasks; ++task) run_task(task, partials);
    if constexpr (Op::kSums > 0) {
      for (int64_t c = 0; c < channels && chunks_ > 1; ++c) {
        for (int64_t chunk = 1; chunk < chunks_; ++chunk) add(partials[c], partials[chunk * channels + c]);
        op_.finish(c, op_.open(c), partials[c].data());
      }
    }
  }

 private:
  using T = typename Op::Element;
  using Lane = typename Op::Lane;
  using Sums = std::array<double, greater(Op::kSums, 1)>;
  static constexpr int64_t kTile = 64;
  static constexpr int64_t kTasks = 128;
  static constexpr int64_t kRun =
      256;  // a lane is closed after this many values, which bounds its rounding error

  static void add(Sums& total, const Sums& more) {
    for (int k = 0; k < Op::kSums; ++k) total[k] += more[k];
  }

  using LaneSums = std::array<Wide<T>, greater(Op::kSums, 1)>;

  BALLAST_INLINE static void visit(const Op& op, const Lane& lane, LaneSums& sums, int64_t offset) {
    Wide<T> in[Op::kInputs + 1];
    Wide<T> out[greater(Op::kOutputs, 1)];
    for (int k = 0; k < Op::kInputs; ++k) in[k] = op.inputs[k] != nullptr ? widen(op.inputs[k][offset]) : 0;
    if constexpr (Op::kReadsMask) in[Op::kInputs] = widen(op.mask.output[offset]) > 0 ? 1 : 0;
    take_step<Op::kHasRareLanes>(op, lane, in, out, sums.data(), offset);

    for (int k = 0; k < Op::kOutputs; ++k) {
      if (op.outputs[k] != nullptr) op.outputs[k][offset] = convert<T>(out[k]);
    }
  }

  void run_task(int64_t task, std::vector<Sums>& partials) const {
    const Op op = op_;  // a local copy, which the stores below cannot alias
    const auto [outer, channels, inner, batches] = geometry_;
    const int64_t chunk = task / (tiles_ * batches);
    const int64_t batch = task / tiles_ % batches;
    const int64_t first = task % tiles_ * tile_;
    const int64_t width = lesser(tile_, channels - first);
    const int64_t channel = batch * channels + first;
    const int64_t end = positions_ * (chunk + 1) / chunks_;
    std::array<Sums, kTile> totals;
    std::array<Lane, kTile> lanes;
    std::array<LaneSums, kTile> sums;
    std::fill_n(totals.begin(), width, Sums{});
    for (int64_t c = 0; c < width; ++c) lanes[c] = op.open(channel + c);
    for (int64_t position = positions_ * chunk / chunks_; position < end;) {
      const int64_t run = lesser(lesser(kRun, end - position), inner == 1 ? kRun : inner - position % inner);
      const int64_t offset =
          ((batch * outer + position / inner) * channels + first) * inner + position % inner;
      std::fill_n(sums.begin(), width, LaneSums{});
      if (inner == 1) {
        for (int64_t i = 0; i < run; ++i) {
          for (int64_t c = 0; c < width; ++c) visit(op, lanes[c], sums[c], offset + i * channels + c);
        }
      } else {
        for (int64_t i = 0; i < run; ++i) visit(op, lanes[0], sums[0], offset + i);
      }
      if constexpr (Op::kSums > 0) {
        for (int64_t c = 0; c < width; ++c) {
          for (int k = 0; k < Op::kSums; ++k) totals[c][k] += sums[c][k];
        }
      }
      position += run;
    }
    if constexpr (Op::kSums > 0) {
      for (int64_t c = 0; c < width; ++c) {
        if (chunks_ == 1) {
          op.finish(channel + c, lanes[c], totals[c].data());
        } else {
          partials[chunk * batches * channels + channel + c] = totals[c];
        }
      }
    }
  }

  ChannelGeometry geometry_;
  const Op& op_;
  int64_t positions_, tile_, tiles_, chunks_;
};

}  // namespace ballast::detail
