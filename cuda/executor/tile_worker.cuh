#pragma once

#include <ballast/core/kernels/words.h>
#include <ballast/cuda/executor/launch.cuh>

// A block's work on a tile, which both kinds of channel pass share.
namespace ballast::detail {

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

struct Tile {
  int64_t channel;  // the first, counted through all batches
  int64_t offset;
  int channels;

  __device__ Tile(const Tiling& t, unsigned index) {
    const unsigned batch = t.tiles_per_batch.quotient(index);
    const int64_t first = int64_t{index - batch * t.tiles_per_batch.as_unsigned()} * t.tile_channels;
    channel = batch * t.channels + first;
    offset = batch * t.batch_pitch + first * t.inner;
    channels = static_cast<int>(lesser<int64_t>(t.tile_channels, t.channels - first));
  }
};

// A pack, and which of its values belong to the tile.
template <class Offset>
struct Spot {
  Offset offset;
  unsigned valid;
};

// A thread's column of a tile. Items from `end` on are not there. 32-bit offsets take half the instructions.
template <class Offset>
struct Column {
  Offset start;
  unsigned end;
  int length;
};

// A thread's two roles. It streams one column with its team, and it may own a channel: the owner reads that
// channel's constants for the block, and ends up with the block's sums.
template <int N, bool kRagged>
struct Seat {
  static constexpr int kPack = N;
  static constexpr bool kWhole = !kRagged;
  static constexpr bool kMaskInBits = N > 1 && !kRagged;
  int column;
  int rank;

  __device__ explicit Seat(const Tiling& t) {
    const int high = static_cast<int>(t.split.quotient(threadIdx.x));
    const int low = static_cast<int>(threadIdx.x) - high * t.split.as_int();
    column = t.form == Tiling::kPlanes ? high : low;
    rank = t.form == Tiling::kPlanes ? low : high;
  }

  // Element i of this thread's packs belongs to a channel of the tile, unless that is out of range, and gives
  // one of the sums that this rank has for it.
  struct Place {
    unsigned channel;
    int sum;
  };

  __device__ Place place(const Tiling& t, const Tile& tile, int i) const {
    if (t.form == Tiling::kPlanes) return {static_cast<unsigned>(column), 0};
    const unsigned at = column * N + i;
    if (kRagged && t.form == Tiling::kRows)
      return {at - static_cast<unsigned>(tile.offset + rank * t.pitch) % N, 0};
    const unsigned high = t.period.quotient(at);
    const unsigned low = at - high * t.period.as_unsigned();
    return kRagged ? Place{low, static_cast<int>(high)} : Place{high, static_cast<int>(low)};
  }

  template <class Offset>
  __device__ Column<Offset> column_of(const Tiling& t, const Tile& tile, int64_t end) const {
    const bool planes = t.form == Tiling::kPlanes;
    const bool present = rank < t.team && ((kRagged && !planes) || place(t, tile, 0).channel < tile.channels);
    return {static_cast<Offset>(tile.offset + column * (planes    ? t.inner
                                                        : kRagged ? 0
                                                                  : N)),
            present ? static_cast<unsigned>(end) : 0, t.form == Tiling::kRows ? tile.channels : t.length};
  }

  template <class Offset>
  __device__ Spot<Offset> spot(const Tiling& t, const Column<Offset>& c, unsigned item) const {
    const unsigned segment = t.run.quotient(item);
    if constexpr (kWhole) {
      return {c.start + static_cast<Offset>(item) * N + segment * static_cast<Offset>(t.gap), item < c.end};
    } else {
      const unsigned pack = t.form == Tiling::kPlanes ? item - segment * t.run.as_unsigned() : column;
      const Offset first = c.start + segment * static_cast<Offset>(t.pitch);
      const int at = static_cast<int>(pack * N - static_cast<unsigned>(first) % N);
      const int left = static_cast<int>(lesser<Offset>(c.length, static_cast<Offset>(t.values) - first)) - at;
      const unsigned valid = ((1U << lesser(greater(left, 0), N)) - 1) & (~0U << greater(-at, 0));
      return {first + at, item < c.end ? valid : 0};
    }
  }

  // Those of all elements of a pack, unless the form is planes. The commonest need no division.
  __device__ __forceinline__ void places(const Tiling& t, const Tile& tile, Place (&all)[N]) const {
    if (t.form == Tiling::kRows && t.inner == 1) {
      const unsigned first = place(t, tile, 0).channel;
#pragma unroll
      for (int i = 0; i < N; ++i) all[i] = {first + i, 0};
    } else {
      __builtin_assume(t.form != Tiling::kPlanes);
#pragma unroll
      for (int i = 0; i < N; ++i) all[i] = place(t, tile, i);
    }
  }

  __device__ static int owned(const Tiling& t) { return static_cast<int>(threadIdx.x) >> t.owner_shift; }
  __device__ static bool owns(const Tiling& t, const Tile& tile) {
    return owned(t) << t.owner_shift == static_cast<int>(threadIdx.x) && owned(t) < tile.channels;
  }
};

// Shared memory through which constants go out to the threads, and sums come back.
template <class A>
union TileScratch {
  static constexpr int kLaneWords = 2 * sizeof(A);
  unsigned words[kLaneWords][kBlock + kBlock / kWarp];  // padded against bank conflicts
  A sums[9 * kBlock];
};

// The registers with which a thread runs an op over its packs.
template <class Seat, class Op>
struct TileWorker {
  static constexpr int N = Seat::kPack;
  using T = typename Op::Element;
  using A = Wide<T>;
  using Lane = typename Op::Lane;
  static constexpr int kSums = Op::kSums > 0 ? Op::kSums : 1;
  struct Words {
    unsigned at[sizeof(Lane) / 4];
  };
  static_assert(sizeof(Words) == sizeof(Lane) && sizeof(Lane) <= 4 * TileScratch<A>::kLaneWords);

  Lane lanes[N];
  A sums[N][kSums] = {};
  bool rare = false;

  // Gets the constants from their owners. The whole block calls it, and `scratch` must be free.
  __device__ __forceinline__ TileWorker(const Op& op, const Tiling& t, const Tile& tile, const Seat& seat,
                                        const Lane& owned, TileScratch<A>& scratch) {
    if (seat.owns(t, tile)) {
      const auto words = same_bits<Words>(owned);
#pragma unroll
      for (int w = 0; w < sizeof(Lane) / 4; ++w)
        scratch.words[w][seat.owned(t) + seat.owned(t) / kWarp] = words.at[w];
    }
    __syncthreads();
    const auto read = [&](int i, typename Seat::Place place) {
      const unsigned c = lesser<unsigned>(place.channel, tile.channels - 1);
      Words words;
#pragma unroll
      for (int w = 0; w < sizeof(Lane) / 4; ++w) words.at[w] = scratch.words[w][c + c / kWarp];
      lanes[i] = same_bits<Lane>(words);
      if constexpr (Op::kHasRareLanes) rare |= op.rare(lanes[i]);
    };
    if (t.form == Tiling::kPlanes) {
      read(0, seat.place(t, tile, 0));
#pragma unroll
      for (Lane& lane : lanes) lane = lanes[0];
    } else {
      typename Seat::Place places[N];
      seat.places(t, tile, places);
#pragma unroll
      for (int i = 0; i < N; ++i) read(i, places[i]);
    }
  }

  // What is loaded of a mask for one pack.
  using MaskPack = std::conditional_t<Seat::kMaskInBits, uint8_t, Pack<T, N>>;

  // A pack that has been loaded. As halves, it would be spread over twice the registers at once, which waits
  // for the load.
  using Loaded = Pack<uint32_t, sizeof(Pack<T, N>) / 4>;
  __device__ __forceinline__ static Loaded load_pack(const T* from) {
    return load<sizeof(Loaded) / 4>(reinterpret_cast<const uint32_t*>(from));
  }

  // One pack of each input.
  template <bool kWrites, bool kMayBeRare, class Offset>
  __device__ __forceinline__ void run(const Op& op, const Loaded* packs, const MaskPack& mask,
                                      const Spot<Offset>& spot) {
    A values[Op::kInputs][N];
    A results[Op::kOutputs > 0 ? Op::kOutputs : 1][N];
#pragma unroll
    for (int k = 0; k < Op::kInputs; ++k) widen_pack(same_bits<Pack<T, N>>(packs[k]), values[k]);

#pragma unroll
    for (int i = 0; i < N; ++i) {
      A in[Op::kInputs + 1];
      A out[Op::kOutputs > 0 ? Op::kOutputs : 1] = {};
#pragma unroll
      for (int k = 0; k < Op::kInputs; ++k) in[k] = values[k][i];
      if constexpr (Seat::kMaskInBits) {
        in[Op::kInputs] = (mask & 1U << i) != 0 ? 1 : 0;
      } else {
        in[Op::kInputs] = widen(mask.at[i]) <= 0 ? 0 : 1;
      }
      const bool counts = Seat::kWhole || (spot.valid & 1U << i) != 0;
      A added[kSums];
#pragma unroll
      for (int k = 0; k < kSums; ++k) added[k] = sums[i][k];
      if (counts || !kMayBeRare) take_step<kMayBeRare>(op, lanes[i], in, out, added, spot.offset + i);
#pragma unroll
      for (int k = 0; k < kSums; ++k) sums[i][k] = counts ? added[k] : sums[i][k];
#pragma unroll
      for (int k = 0; k < Op::kOutputs; ++k) results[k][i] = out[k];
    }
    if constexpr (kWrites) {
#pragma unroll
      for (int k = 0; k < Op::kOutputs; ++k) {
        if (op.outputs[k] != nullptr)
          write_pack(op.outputs[k] + spot.offset, narrow<T>(results[k]), spot.valid);
      }
      if constexpr (Op::kWritesMask && Seat::kMaskInBits) {
        unsigned positive = 0;
#pragma unroll
        for (int i = 0; i < N; ++i) positive |= results[0][i] <= 0 ? 0 : 1U << i;
        if (op.mask.bits != nullptr)
          op.mask.bits[static_cast<std::make_unsigned_t<Offset>>(spot.offset) / N] = positive;
      }
    }
  }

  __device__ __forceinline__ static void write_pack(T* to, const Pack<T, N>& pack, unsigned valid) {
    if (Seat::kWhole || valid == (1U << N) - 1) {
      store(to, pack);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if ((valid & 1U << i) != 0) to[i] = pack.at[i];
      }
    }
  }

  // Gives each owner its channel's sums over the block, added in a fixed order. The whole block calls it.
  __device__ __forceinline__ void add_up(const Tiling& t, const Tile& tile, const Seat& seat,
                                         TileScratch<A>& scratch, A (&totals)[kSums]) {
    const int values = t.span * t.team;
    const int pitch = values | 1;
    const WarpTeam team(1 << t.owner_shift);
    int targets[N];  // in the scratch, or -1
    if (t.form == Tiling::kPlanes) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        targets[i] = i == 0 ? seat.column * pitch + seat.rank : -1;
#pragma unroll
        for (int k = 0; k < Op::kSums && i > 0; ++k) sums[0][k] += sums[i][k];
      }
    } else {
      typename Seat::Place places[N];
      seat.places(t, tile, places);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const bool counts = seat.rank < t.team && places[i].channel < tile.channels;
        targets[i] = counts ? int(places[i].channel) * pitch + seat.rank * t.span + places[i].sum : -1;
      }
    }
#pragma unroll
    for (int k = 0; k < Op::kSums; ++k) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (targets[i] >= 0) scratch.sums[targets[i]] = sums[i][k];
      }
      __syncthreads();
      A sum = 0;
      if (seat.owned(t) < tile.channels) {
        for (int i = team.rank; i < values; i += team.size) sum += scratch.sums[seat.owned(t) * pitch + i];
      }
      totals[k] = team.reduce(sum, Plus{});
    }
  }
};

}  // namespace ballast::detail
