#pragma once

#include <ballast/cuda/executor/pass_launch.h>
#include <ballast/cuda/executor/tile_worker.cuh>

// One channel op, straight through memory. Chunks leave partial sums, which a second kernel adds.
namespace ballast::detail {

// Bandwidth is bytes in flight over latency, so a thread issues this many items' loads before it uses one.
template <class Op>
constexpr int kStreamBatch = Op::kInputs > 1 ? 2 : 4;

// A thread keeps to one position in the row, and so to one piece of the source and one of the target.
template <class Op, int kInput, bool kOutput>
struct InPieces : Op {
  static constexpr int kSplitInput = kInput;
  static constexpr bool kSplitOutput = kOutput;
  static constexpr bool kSpecialized = true;
  PieceTable tables[kOutput ? 2 : 1];
};

template <class Seat, class Op>
__global__ void __launch_bounds__(kBlock, 2)
    stream_kernel(const __grid_constant__ Op op, const __grid_constant__ StreamPlan plan,
                  Wide<typename Op::Element>* partials) {
  using T = typename Op::Element;
  using Worker = TileWorker<Seat, Op>;
  constexpr int N = Seat::kPack;
  constexpr int kBatch = kStreamBatch<Op>;
  __shared__ TileScratch<Wide<T>> scratch;
  const Tiling& t = plan.tiling;
  const unsigned block = plan.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const unsigned chunk = plan.tiles.quotient(block);
  const Tile tile(t, block - chunk * static_cast<unsigned>(t.tiles));
  const Seat seat(t);
  // Counted from the chunk's first segment, items fit 32 bits.
  const auto [segment, first] = t.run.divide(chunk * plan.chunk_items);
  auto column = seat.template column_of<int64_t>(
      t, tile, first + greater<int64_t>(0, lesser(plan.chunk_items, t.items - chunk * plan.chunk_items)));
  PieceTable::Column pieces[2];
  if constexpr (Op::kSplitInput >= 0) {
#pragma unroll
    for (int k = 0; k < (Op::kSplitOutput ? 2 : 1); ++k) {
      pieces[k] = op.tables[k].column(op.tables[k].piece_at(column.start));
      pieces[k].shift -= segment * pieces[k].shrink;
    }
  }
  column.start += segment * t.pitch;
  unsigned item = static_cast<unsigned>(first) + seat.rank;

  const auto is_target = [](int k) { return Op::kSplitOutput && k == Op::kInputs - 1; };
  const auto is_read = [&](int k) { return is_target(k) ? !pieces[1].blank : op.inputs[k] != nullptr; };
  const auto offset_in = [&](int k, const Spot<int64_t>& spot, unsigned its_item) {
    if (k != Op::kSplitInput && !is_target(k)) return spot.offset;
    return pieces[is_target(k) ? 1 : 0].offset(spot.offset, t.run.quotient(its_item));
  };

  Spot<int64_t> spots[kBatch];
  typename Worker::Loaded packs[kBatch][Op::kInputs] = {};
  typename Worker::MaskPack masks[kBatch] = {};
  const auto load_items = [&](int count) {
#pragma unroll
    for (int b = 0; b < kBatch && b < count; ++b) {
      spots[b] = seat.spot(t, column, item + b * t.team);
      if (spots[b].valid == 0) continue;
#pragma unroll
      for (int k = 0; k < Op::kInputs; ++k) {
        if (k == 0 || is_read(k))
          packs[b][k] = Worker::load_pack(op.inputs[k] + offset_in(k, spots[b], item + b * t.team));
      }
      if constexpr (Op::kSplitOutput)
        spots[b].offset = offset_in(Op::kInputs - 1, spots[b], item + b * t.team);
      if constexpr (Op::kReadsMask && Seat::kMaskInBits)
        masks[b] = op.mask.bits[static_cast<uint64_t>(spots[b].offset) / N];
      if constexpr (Op::kReadsMask && !Seat::kMaskInBits)
        masks[b] = load<N>(op.mask.output + spots[b].offset);
    }
  };

  await_earlier_kernels();
  load_items(kBatch);
  typename Op::Lane owned{};
  if (seat.owns(t, tile)) owned = op.open(tile.channel + seat.owned(t));
  Worker worker(op, t, tile, seat, owned, scratch);
  // Rare lanes have a loop to themselves, so that their calls cost the others no registers.
  const auto sweep = [&]<bool kRare>(std::bool_constant<kRare>) {
    constexpr int kItems = kRare ? 1 : kBatch;
    while (item < column.end) {
#pragma unroll
      for (int b = 0; b < kItems; ++b) {
        if (spots[b].valid != 0) worker.template run<true, kRare>(op, packs[b], masks[b], spots[b]);
      }
      item += kItems * t.team;
      if (item >= column.end) break;
      load_items(kItems);
    }
  };
  if (Op::kHasRareLanes && worker.rare) {
    sweep(std::bool_constant<Op::kHasRareLanes>{});
  } else {
    sweep(std::false_type{});
  }

  if constexpr (Op::kSums > 0) {
    Wide<T> sums[Op::kSums];
    worker.add_up(t, tile, seat, scratch, sums);
    if (!seat.owns(t, tile)) return;
    const int64_t channel = tile.channel + seat.owned(t);
    double totals[Op::kSums];
#pragma unroll
    for (int k = 0; k < Op::kSums; ++k) {
      totals[k] = sums[k];
      if (plan.chunks > 1) partials[(channel * Op::kSums + k) * plan.chunks + chunk] = sums[k];
    }
    if (plan.chunks == 1) op.finish(channel, owned, totals);
  }
}

// A team for each channel.
template <class Op>
__global__ void __launch_bounds__(kBlock)
    add_partials_kernel(const __grid_constant__ Op op, const Wide<typename Op::Element>* partials, int chunks,
                        int64_t channels, int team_size) {
  await_earlier_kernels();
  const AnyTeam team(team_size);
  const int64_t channel = int64_t{blockIdx.x} * (kBlock / team.size) + threadIdx.x / team.size;
  if (channel >= channels) return;
  const typename Op::Lane lane = op.open(channel);
  const auto* own = partials + channel * Op::kSums * chunks;
  struct Totals {
    double at[Op::kSums];
  };
  Totals totals = {};
#pragma unroll 8
  for (int chunk = team.rank; chunk < chunks; chunk += team.size) {
#pragma unroll
    for (int k = 0; k < Op::kSums; ++k) totals.at[k] += own[k * chunks + chunk];
  }
  totals = team.reduce(totals, [](Totals a, const Totals& b) {
#pragma unroll
    for (int k = 0; k < Op::kSums; ++k) a.at[k] += b.at[k];
    return a;
  });
  if (team.rank == 0) op.finish(channel, lane, totals.at);
}

template <class Seat, class Op>
void run_stream_pass(const ChannelGeometry& geometry, const Op& op) {
  const void* adder = nullptr;
  if constexpr (Op::kSums > 0) adder = reinterpret_cast<const void*>(add_partials_kernel<Op>);
  const PassTraits traits{sizeof(typename Op::Element), Seat::kPack, kStreamBatch<Op>, Op::kSums,
                          op.outputs[0] != nullptr};
  launch_stream_pass(geometry, traits, reinterpret_cast<const void*>(stream_kernel<Seat, Op>), adder, &op);
}

}  // namespace ballast::detail
