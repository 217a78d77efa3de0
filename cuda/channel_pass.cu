#include <ballast/cuda/channel_pass.cuh>

#include <algorithm>

namespace ballast::detail {

PassPlan plan_pass(const ChannelGeometry& geometry, int pack, bool has_sums, int64_t resident) {
  constexpr int kLeastPerThread = 4;
  PassPlan plan{geometry};
  if (geometry.inner == 1) {
    // Narrow tiles leave fewer partial sums, but a row's share should still span whole cache lines.
    const int64_t packs = std::max<int64_t>(geometry.channels / pack, 1);
    int64_t width = (has_sums ? 16 : 32) * (pack == 1 ? 4 : 1);
    plan.items = geometry.outer;
    while (width < kBlock && kBlock / width * kLeastPerThread > plan.items) width *= 2;
    plan.width = static_cast<int>(ceil_div(packs, ceil_div(packs, width)));
    plan.team = kBlock / plan.width;
    plan.tiles = ceil_div(geometry.channels / pack, plan.width);
  } else {
    plan.packs_per_plane = Divisor(geometry.inner / pack);
    plan.items = geometry.outer * (geometry.inner / pack);
    plan.team = team_size(plan.items, kLeastPerThread);
    plan.width = kBlock / plan.team;
    plan.tiles = ceil_div(geometry.channels, plan.width);
  }
  // One full wave of blocks where the tiles divide into it well; otherwise several, so that the last matters
  // less.
  const int64_t tiles = std::max<int64_t>(plan.tiles * geometry.batches, 1);
  int64_t chunks = resident / tiles;
  if (chunks * tiles * 10 < resident * 9) chunks = ceil_div(4 * resident, tiles);
  plan.chunks = std::max<int64_t>(1, std::min(chunks, plan.items / (int64_t{plan.team} * kLeastPerThread)));
  return plan;
}

}  // namespace ballast::detail
