#include <ballast/core/base/message.h>
#include <ballast/cuda/executor/tiling.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace ballast::detail {
namespace {

constexpr int64_t kLineBytes = 128;

// The fewest adjacent channels whose planes make whole packs.
int64_t channels_per_unit(const ChannelGeometry& geometry, int pack) {
  return pack / std::gcd<int64_t>(geometry.inner, pack);
}

// One channel is one run of memory, whatever its shape.
ChannelGeometry simplified(const ChannelGeometry& geometry) {
  if (geometry.outer * geometry.inner == 0) return {0, geometry.channels, 1, geometry.batches};
  if (geometry.channels * geometry.batches != 1) return geometry;
  return {.inner = geometry.outer * geometry.inner};
}

bool has_whole_units(const ChannelGeometry& geometry, int pack) {
  const int64_t unit = channels_per_unit(geometry, pack);
  return unit == 1 || (geometry.channels % unit == 0 && unit * geometry.inner <= kBlock * pack);
}

void cut_planes(Tiling& t, const ChannelGeometry& geometry, int pack, int64_t least, int together) {
  const int64_t inner = geometry.inner;
  t.form = Tiling::kPlanes;
  if (geometry.channels == 1) {  // its only plane may be of any length, and so is taken a pack at a time
    t.items = ceil_div(inner, pack);
    t.pitch = t.length = pack;
  } else {
    const int64_t most = pack > 1 ? INT32_MAX - 16 : INT32_MAX / 2;
    expect(inner <= most, "channel pass", "expected at most ", most, " values in a map, got ", inner);
    t.run = Divisor(ceil_div(inner + pack - std::gcd<int64_t>(inner, pack), pack));
    t.items = geometry.outer * t.run.value();
    t.length = static_cast<int>(inner);
  }
  const int64_t adjacent = std::clamp<int64_t>(inner / pack, 1, 8);
  t.team = static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(t.items / least, adjacent, kBlock)));
  while (t.team > 1 && t.team * together > kBlock) t.team /= 2;
  t.tile_channels = kBlock / t.team - (together <= kBlock ? kBlock / t.team % together : 0);
  t.split = Divisor(t.team);
}

// Of the tiles near the wanted width, it takes the one that leaves the fewest threads idle.
void cut_whole_rows(Tiling& t, const ChannelGeometry& geometry, int pack, int64_t width, int together) {
  int64_t unit = channels_per_unit(geometry, pack);
  if (const int64_t both = std::lcm(unit, together); both <= kBlock && both * geometry.inner <= kBlock * pack)
    unit = both;
  const int64_t unit_columns = unit * geometry.inner / pack;
  const int64_t units = std::max<int64_t>(geometry.channels / unit, 1);
  const int64_t most = std::min({units, kBlock / unit, kBlock / unit_columns});
  const int64_t wanted = std::clamp<int64_t>(ceil_div(width, unit_columns * pack), 1, most);
  const auto busy = [&](int64_t size) {
    const int64_t team = kBlock / (size * unit_columns);
    return static_cast<double>(team) / static_cast<double>(ceil_div(units, size));
  };
  int64_t chosen = wanted;
  for (int64_t size = wanted + 1; size <= std::min(most, 2 * wanted); ++size) {
    if (busy(size) > 1.1 * busy(chosen) && (geometry.inner > 1 || size % 2 == 0 || size == units))
      chosen = size;
  }
  t.tile_channels = static_cast<int>(chosen * unit);
  t.team = static_cast<int>(kBlock / (chosen * unit_columns));
  t.span = static_cast<int>(geometry.inner);
  t.period = Divisor(geometry.inner);
  t.split = Divisor(chosen * unit_columns);
}

// Rows that are a multiple of `pack` apart are aligned alike, so the team is such a multiple.
void cut_ragged_rows(Tiling& t, const ChannelGeometry& geometry, int pack) {
  const int most = kBlock / 8 * pack - (pack - 1);
  t.tile_channels = even_part(geometry.channels, most);
  const int64_t columns = ceil_div(t.tile_channels + pack - 1, pack);
  t.team = static_cast<int>(kBlock / columns / pack * pack);
  t.split = Divisor(columns);
}

void fold_rows(Tiling& t, const ChannelGeometry& geometry, int pack) {
  t.form = Tiling::kFolded;
  t.span = static_cast<int>(pack / std::gcd<int64_t>(geometry.channels, pack));
  t.items = ceil_div(geometry.outer, t.span);
  t.pitch = t.length = static_cast<int>(t.span * geometry.channels);
  t.tile_channels = static_cast<int>(geometry.channels);
  t.team = kBlock / (t.length / pack);
  t.period = Divisor(geometry.channels);
  t.split = Divisor(t.length / pack);
}

}  // namespace

bool Tiling::ragged(const ChannelGeometry& geometry, int pack) {
  return !has_whole_units(simplified(geometry), pack);
}

Tiling Tiling::of(const ChannelGeometry& given, int pack, int64_t width, int64_t least, int together) {
  const ChannelGeometry geometry = simplified(given);
  const auto [outer, channels, inner, batches] = geometry;
  Tiling t{.form = kRows,
           .channels = channels,
           .inner = inner,
           .batch_pitch = outer * channels,
           .values = batches * outer * channels * inner,
           .items = outer,
           .pitch = channels * inner};
  const bool whole = has_whole_units(geometry, pack);
  if (inner > 1 && (!whole || (inner % pack == 0 && (inner / pack > 4 || outer == 1)))) {
    cut_planes(t, geometry, pack, least, together);
  } else if (whole) {
    cut_whole_rows(t, geometry, pack, width, together);
  } else if (batches == 1 && channels <= kBlock / 4) {
    fold_rows(t, geometry, pack);
  } else {
    cut_ragged_rows(t, geometry, pack);
  }
  t.gap = t.pitch - t.run.value() * pack;
  t.owner_shift = std::countr_zero(std::bit_floor<unsigned>(std::min(kWarp, kBlock / t.tile_channels)));
  t.tiles_per_batch = Divisor(ceil_div(channels, t.tile_channels));
  t.tiles = batches * ceil_div(channels, t.tile_channels);
  return t;
}

// Short blocks keep the whole card at one place in memory, and end together. Those with sums are longer,
// since each leaves partial sums behind. A half-precision pack has twice the channels, and so twice the
// set-up and the registers: its blocks are longer still.
StreamPlan plan_stream_pass(const ChannelGeometry& geometry, const PassTraits& traits) {
  constexpr int64_t kMostChunksWithSums = 4096;
  const bool half = traits.element_bytes == 2;
  int64_t per_thread = traits.batch * (traits.sums == 0 ? 2 : traits.writes ? 4 : 8) * (half ? 2 : 1);
  int64_t width = (traits.sums > 0 ? 1 : 2) * kLineBytes / traits.element_bytes;
  while (width < kBlock && int64_t{kBlock} * traits.pack / width * traits.batch > geometry.outer) width *= 2;
  for (;; per_thread /= 2) {
    StreamPlan plan{Tiling::of(geometry, traits.pack, width, per_thread)};
    const Tiling& t = plan.tiling;
    plan.tiles = Divisor(t.tiles);
    plan.backwards = traits.sums > 0;
    plan.chunks = std::max<int64_t>(ceil_div(t.items, t.team * per_thread), 1);
    if (traits.sums > 0) plan.chunks = std::min(plan.chunks, kMostChunksWithSums);
    plan.chunk_items = ceil_div(t.items, plan.chunks * t.team) * t.team;
    if (plan.chunks * t.tiles >= 4 * int64_t{card_limits().multiprocessors} || per_thread <= traits.batch)
      return plan;
  }
}

ResidentPlan plan_resident_pass(const ChannelGeometry& geometry, const PassTraits& traits, int ring_stages) {
  constexpr int64_t kSmallGroup = 32;
  const CardLimits& card = card_limits();
  const int64_t values = geometry.batches * geometry.outer * geometry.channels * geometry.inner;
  if (!card.cooperative || ring_stages < 1 || values == 0 || values > INT32_MAX) return {};
  ring_stages = std::min(ring_stages, ResidentPlan::kMostRingStages);
  const int64_t blocks = 2 * int64_t{card.multiprocessors};
  const int64_t held = int64_t{ring_stages} * traits.batch;

  // Rows narrower than a cache line waste bandwidth, and wider ones are better while the group stays small.
  // For their sake a few items may overflow the ring, to be read again from L2.
  const int64_t wanted = geometry.inner == 1 ? held * 4 / 3 : held;
  int64_t width = kLineBytes / traits.element_bytes;
  while (width < kBlock && geometry.outer * 2 * width <= kSmallGroup * wanted * kBlock * traits.pack)
    width *= 2;
  ResidentPlan plan{Tiling::of(geometry, traits.pack, width, held / 2, traits.pooled)};
  const Tiling& t = plan.tiling;
  if (t.tile_channels % traits.pooled != 0) return {};

  // One group's loads hide another's exchange, so there are two wherever there are two tiles.
  const int64_t largest = std::min<int64_t>(t.tiles > 1 ? blocks / 2 : blocks, ResidentPlan::kMostMembers);
  const int64_t needed = std::min(ceil_div(t.items, t.team * wanted), largest);
  const int64_t rounds = ceil_div(t.tiles, blocks / needed);
  const int64_t groups = ceil_div(t.tiles, rounds);
  // Spare blocks join the groups, but a block that can hold its tile alone needs no exchange.
  const bool alone = needed == 1 && 2 * groups >= card.multiprocessors;
  const int64_t members = alone ? 1
                                : std::min({blocks / groups, largest,
                                            std::max(needed, t.items / (int64_t{t.team} * traits.batch))});
  const int64_t per_thread = ceil_div(t.items, members * t.team);
  if (per_thread > 2 * held) return {};  // too little would stay, and streaming balances the load better

  plan.groups = static_cast<int>(groups);
  plan.members = static_cast<int>(members);
  plan.stages = static_cast<int>(ceil_div(per_thread, traits.batch));
  plan.ring_stages = rounds == 1 ? std::min(ring_stages, plan.stages) : ring_stages;
  plan.prefetched =
      std::max(0, std::min(plan.stages, 2 * ring_stages / 3) - std::max(0, ring_stages - plan.stages));
  plan.delay_ns = rounds > 1 && plan.stages * 2 > ring_stages ? 6000 : 0;
  return plan;
}

}  // namespace ballast::detail
