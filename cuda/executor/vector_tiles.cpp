#include <ballast/cuda/executor/tiling.h>
#include <ballast/cuda/executor/vector_tiles.h>
#include <ballast/cuda/runtime/card_limits.h>

#include <algorithm>
#include <bit>

namespace ballast::detail {
namespace {

// The most vectors up to `count` that keep all of a block's threads busy.
int64_t whole_teams(int64_t count) {
  return count >= kBlock ? count / kBlock * kBlock
                         : static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(count, 1)));
}

}  // namespace

VectorTiles::VectorTiles(const AxisSplit& axes, int element_bytes, int inputs, bool keep_whole)
    : split(axes) {
  const int pack = 16 / element_bytes;
  choose_extents(element_bytes, inputs, keep_whole);
  column_tiles = Divisor(ceil_div(split.inner, columns.value()));
  chunks = Divisor(ceil_div(split.length, positions));
  packed = split.inner == 1 && split.length % pack == 0;
  lay_out(pack);
  while ((slabs * columns.value() << (team_shift + 1)) <= kBlock && (pack << team_shift) < positions)
    ++team_shift;
}

void VectorTiles::choose_extents(int element_bytes, int inputs, bool keep_whole) {
  constexpr int kStaticBytes = 6 << 10;  // the kernel's own shared memory, and the padding of one segment
  const auto [outer, length, inner] = split;
  const int64_t pack = 16 / element_bytes;
  // In elements of one input. With the usual tile, several blocks share a multiprocessor, and the copies of
  // some cover the arithmetic of others. A small tensor gets small tiles, so that it still fills the card.
  const int64_t largest = (card_limits().shared_bytes - kStaticBytes) / (element_bytes * inputs);
  const int64_t usual = std::min<int64_t>((32 << 10) / (element_bytes * inputs), largest * 2 / 3);
  const int64_t wanted =
      std::clamp<int64_t>(outer * length * inner / (4 * card_limits().multiprocessors), usual / 8, usual);
  const int64_t narrowest = std::min<int64_t>(inner, (keep_whole ? 64 : 128) / element_bytes);
  const int64_t padding = narrowest < inner && inner % pack != 0 ? 2 * pack : 0;

  int64_t width = inner;
  int64_t depth = length;
  if (length * inner <= wanted) {
    const int64_t fitting = wanted / (length * inner);
    slabs = static_cast<int>(std::min(outer, inner == 1 ? whole_teams(fitting) : fitting));
  } else if (length * narrowest <= usual || (keep_whole && length * (narrowest + padding) <= largest)) {
    width = std::min(inner, std::max(narrowest, whole_teams(wanted / length)));
  } else {
    const int64_t wide = 256 / element_bytes;
    if (inner > 2 * wide) width = wide;
    const int64_t parts = ceil_div(length, std::max(wanted / width / pack, int64_t{4}) * pack);
    depth = std::min(length, ceil_div(length, parts * pack) * pack);
  }
  columns = Divisor(width);
  positions = static_cast<int>(depth);
}

void VectorTiles::lay_out(int pack) {
  const auto width = columns.as_int();
  int packs = 0;  // that cover a segment
  if (width < split.inner) {
    const auto excess = static_cast<int>(split.inner % pack);
    form = kColumns;
    packs = width / pack + (excess != 0 ? 1 : 0);
    memory_pitch = split.inner;
    stride = shared_pitch = packs * pack + excess;
    room = positions * shared_pitch + pack;
  } else if (packed && slabs > 1) {
    form = kRows;
    packs = positions / pack;
    memory_pitch = positions;
    slab_pitch = shared_pitch = (positions / pack | 1) * pack;
    stride = 1;
    room = slabs * shared_pitch;
  } else {
    stride = width;
    slab_pitch = positions * width;
    packs = static_cast<int>(ceil_div(slabs * slab_pitch + pack - 1, pack));
    room = packs * pack;
  }
  lane_shift = std::countr_zero(std::bit_ceil<unsigned>(std::min(packs, kBlock)));
  room = static_cast<int>(ceil_div(room, pack) * pack);
}

}  // namespace ballast::detail
