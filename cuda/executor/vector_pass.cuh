#pragma once

#include <ballast/core/kernels/vector_pass.h>
#include <ballast/core/kernels/words.h>
#include <ballast/cuda/executor/executor.cuh>
#include <ballast/cuda/executor/shared_memory.cuh>
#include <ballast/cuda/executor/vector_tiles.h>

// A block copies a tile to shared memory in aligned packs, works on its vectors there, and copies the results
// out. So memory sees the same accesses whatever the axis and its length. Vectors that are too long for a
// tile are cut into chunks, whose totals a second kernel merges; a map that needs the total then takes a
// third.
namespace ballast::detail {

// One block's tile.
template <class T>
struct VectorTile {
  static constexpr int N = kPackSize<T>;
  const VectorTiles& plan;
  int64_t first_slab, first_position, first_column, chunk;
  int slabs, positions, columns;
  int64_t origin;  // of the pack in which the tile starts
  int lead;        // the elements of that pack before the tile

  __device__ VectorTile(const VectorTiles& tiles, uint32_t index) : plan(tiles) {
    const uint32_t band = plan.column_tiles.quotient(index);
    const uint32_t group = plan.chunks.quotient(band);
    chunk = band - group * plan.chunks.as_unsigned();
    first_slab = int64_t{group} * plan.slabs;
    first_position = chunk * plan.positions;
    first_column = (index - band * plan.column_tiles.as_unsigned()) * plan.columns.value();
    slabs = int(lesser<int64_t>(plan.slabs, plan.split.outer - first_slab));
    positions = int(lesser<int64_t>(plan.positions, plan.split.length - first_position));
    columns = int(lesser(plan.columns.value(), plan.split.inner - first_column));
    const int64_t start = (first_slab * plan.split.length + first_position) * plan.split.inner + first_column;
    lead = int(start & (N - 1));
    origin = start - lead;
  }

  // Calls f(offset in the tensor, offset in shared memory, begin, end) for this thread's packs. Of a pack's
  // elements, those in [begin, end) belong to the tile.
  template <class F>
  __device__ void for_each_pack(const F& f) const {
    const bool rows = plan.form == VectorTiles::kRows;
    const bool whole = plan.form == VectorTiles::kWhole;
    const int length = whole ? slabs * positions * columns : rows ? positions : columns;
    const int segments = whole ? 1 : rows ? slabs : positions;
    const int lanes = 1 << plan.lane_shift;
    const int own = (int(threadIdx.x) & (lanes - 1)) * N;
    int segment = int(threadIdx.x) >> plan.lane_shift;
    int64_t in_tensor = origin + lead + segment * plan.memory_pitch;
#pragma unroll 1
    for (; segment < segments; segment += kBlock >> plan.lane_shift) {
      const int start = lead + segment * plan.shared_pitch;
#pragma unroll 1
      for (int within = own - (start & (N - 1)); within < length; within += lanes * N)
        f(in_tensor + within, start + within, -within, length - within);
      in_tensor += (kBlock >> plan.lane_shift) * plan.memory_pitch;
    }
  }
};

// One thread's share of a vector in shared memory. Addresses and distances are in bytes.
template <class Op>
struct SharedVector {
  using T = typename Op::Element;
  static constexpr int N = kPackSize<T>;
  using Batch = VectorBatch<Wide<T>, Op::kInputs, N>;

  uint32_t start, stride, room;
  int length, rank, team_shift;
  bool packed;
  int64_t first_position;

  // Calls f(batch, results) for each batch. If kWrites, the results replace the first input.
  template <bool kWrites, class F>
  __device__ void for_each_batch(const Op& op, const F& f) const {
    if (packed) {
#pragma unroll 1
      for (int position = rank * N; position < length; position += N << team_shift)
        visit_pack<kWrites>(position, f);
      return;
    }
    int position = rank;
#pragma unroll 1
    for (; position + ((N - 1) << team_shift) < length; position += N << team_shift)
      visit_elements<kWrites, true>(op, position, f);
    if (position < length) visit_elements<kWrites, false>(op, position, f);
  }

 private:
  template <bool kWrites, class F>
  __device__ void visit_pack(int position, const F& f) const {
    const uint32_t address = start + position * uint32_t{sizeof(T)};
    Batch batch{{}, first_position + position, 1, N};
#pragma unroll
    for (int k = 0; k < Op::kInputs; ++k)
      widen_pack(load_shared<Pack<T, N>>(address + k * room), batch.values[k]);
    Wide<T> results[N];
    f(batch, results);
    if constexpr (kWrites) store_shared(address, narrow<T>(results));
  }

  // Beyond the vector's end it reads the last element again, which costs less than a branch.
  template <bool kWrites, bool kWhole, class F>
  __device__ void visit_elements(const Op& op, int position, const F& f) const {
    const int count = kWhole ? N : ((length - 1 - position) >> team_shift) + 1;
    Batch batch{{}, first_position + position, 1 << team_shift, count};
    uint32_t addresses[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      addresses[i] =
          i == 0 ? start + position * stride : addresses[i - 1] + (i < count ? stride << team_shift : 0);
#pragma unroll
      for (int k = 0; k < Op::kInputs; ++k) {
        const Wide<T> value = widen(load_shared<T>(addresses[i] + k * room));
        batch.values[k][i] = i == 0 || i < count ? value : k == 0 ? op.padding : 0;
      }
    }
    Wide<T> results[N];
    f(batch, results);
    if constexpr (kWrites) {
      const Pack<T, N> pack = narrow<T>(results);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < count) store_shared(addresses[i], pack.at[i]);
      }
    }
  }
};

// Gives every member of a team the same total. The team's threads differ in bits [low, high) of their index.
template <class Op, class Total>
__device__ Total merge_team(const Op& op, Total total, int low, int high) {
  constexpr int kWarpBits = 5;
  struct Words {
    unsigned at[sizeof(Total) / 4];
  };
  __shared__ Total totals[kBlock];
  const int thread = int(threadIdx.x);
#pragma unroll 1
  for (int bit = low; bit < lesser(high, int{kWarpBits}); ++bit) {
    auto words = same_bits<Words>(total);
    for (unsigned& word : words.at) word = __shfl_xor_sync(~0U, word, 1 << bit);
    total = op.merge(total, same_bits<Total>(words));
  }
  low = greater(low, int{kWarpBits});
  if (high <= low) return total;
  totals[thread] = total;
  __syncthreads();
  const int first = thread & ~((1 << high) - (1 << low));
  total = totals[first];
#pragma unroll 1
  for (int other = 1 << low; other < 1 << high; other += 1 << low)
    total = op.merge(total, totals[first + other]);
  return total;
}

// With `partials`, each chunk leaves its total there. With `merged`, the pass only maps, and goes backwards
// through memory, so that it starts in what L2 still holds.
template <class Op>
__global__ void __launch_bounds__(kBlock, 4)
    vector_kernel(const __grid_constant__ Op op, const __grid_constant__ VectorTiles plan,
                  typename Op::Total* partials, const typename Op::Total* merged) {
  using T = typename Op::Element;
  constexpr int N = kPackSize<T>;
  constexpr uint32_t kSize = sizeof(T);
  const uint32_t shared = dynamic_shared();
  const uint32_t room = plan.room * kSize;
  const VectorTile<T> tile(plan, merged != nullptr ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  const bool maps = Op::kMaps && op.output != nullptr && (!Op::kMapNeedsTotal || partials == nullptr);

  await_earlier_kernels();
  const bool skips_first = Op::kInputs > 1 && !maps && !op.folds_first_input;
  tile.for_each_pack([&](int64_t from, int to, int /*begin*/, int /*end*/) {
#pragma unroll
    for (int k = 0; k < Op::kInputs; ++k) {
      if (k == 0 && skips_first) continue;
      copy_pack(shared + k * room + to * kSize, op.inputs[k] + from);
    }
  });

  // Adjacent threads take adjacent elements: of one vector in rows, and of different ones otherwise.
  const int team = 1 << plan.team_shift;
  const int seats = kBlock >> plan.team_shift;
  const int low = plan.split.inner == 1 ? 0 : 31 - __clz(seats);
  const int rank = int(threadIdx.x) >> low & (team - 1);
  const int seat =
      plan.split.inner == 1 ? int(threadIdx.x) >> plan.team_shift : int(threadIdx.x) & (seats - 1);

  for (int round = 0; round < tile.slabs * tile.columns; round += seats) {
    const int slab = int(plan.columns.quotient(round + seat));
    const int column = round + seat - slab * plan.columns.as_int();
    const bool active = slab < tile.slabs && column < tile.columns;
    const int64_t vector = (tile.first_slab + slab) * plan.split.inner + tile.first_column + column;
    typename Op::Lane lane{};
    if (active) lane = op.open(vector);
    if (round == 0) {
      commit_copies();
      await_copies_but<0>();
      __syncthreads();
    }
    const SharedVector<Op> values{shared + (tile.lead + slab * plan.slab_pitch + column) * kSize,
                                  plan.stride * kSize,
                                  room,
                                  active ? tile.positions : 0,
                                  rank,
                                  plan.team_shift,
                                  plan.packed,
                                  tile.first_position};

    if constexpr (Op::kFolds) {
      auto total = op.start();
      if (Op::kMapNeedsTotal && merged != nullptr) {
        if (active) total = merged[vector];
      } else {
        values.template for_each_batch<false>(
            op, [&](const auto& batch, auto& /*results*/) { op.take(lane, total, batch); });
        total = merge_team(op, total, low, low + plan.team_shift);
        if (active && rank == 0) {
          if (partials == nullptr) {
            op.finish(vector, lane, total);
          } else {
            partials[vector + (tile.first_slab * (plan.chunks.value() - 1) + tile.chunk) * plan.split.inner] =
                total;
          }
        }
      }
      if constexpr (Op::kMapNeedsTotal) op.complete(lane, total);
    }
    if constexpr (Op::kMaps) {
      if (maps)
        values.template for_each_batch<true>(
            op, [&](const auto& batch, auto& results) { op.map(lane, batch, results); });
    }
  }

  if (!maps) return;
  __syncthreads();
  tile.for_each_pack([&](int64_t to, int from, int begin, int end) {
    if (begin <= 0 && end >= N) return store(op.output + to, load_shared<Pack<T, N>>(shared + from * kSize));
#pragma unroll 1
    for (int i = greater(begin, 0); i < lesser(end, int{N}); ++i)
      op.output[to + i] = load_shared<T>(shared + (from + i) * kSize);
  });
}

template <class Op>
struct MergeChunks {
  using Total = typename Op::Total;
  Op op;
  const Total* partials;
  Total* merged;
  Vectors chunks;

  template <class Team>
  __device__ void operator()(int64_t vector, const Team& team) const {
    const Total* parts = partials + chunks.at(vector, 0);
    const auto lane = op.open(vector);
    Total total = op.start();
#pragma unroll 4
    for (int64_t i = team.rank; i < chunks.length; i += team.size)
      total = op.merge(total, parts[i * chunks.inner.value()]);
    total = team.reduce(total, [&](const Total& a, const Total& b) { return op.merge(a, b); });
    if (team.rank != 0) return;
    op.finish(vector, lane, total);
    if constexpr (Op::kMapNeedsTotal) merged[vector] = total;
  }
};

template <>
struct VectorPass<CudaExecutor> {
  template <class Op>
  static void run(const AxisSplit& split, Op op) {
    using T = typename Op::Element;
    const int64_t count = split.outer * split.length * split.inner;
    if constexpr (kPackSize<T> == 1) {
      plain_vector_pass<CudaExecutor>(split, op);
    } else if (count > 0) {
      static LaunchCounter launches("vector tiles");
      launches.add();
      AlignedCopies copies(count * sizeof(T));
      for (const T*& input : op.inputs) input = static_cast<const T*>(copies.input(input));
      op.output = static_cast<T*>(copies.output(op.output));
      run_tiles(VectorTiles(split, sizeof(T), Op::kInputs, Op::kMapNeedsTotal), op);
      copies.write_back();
    }
  }

 private:
  template <class Op>
  static void run_tiles(const VectorTiles& plan, const Op& op) {
    using Total = typename Op::Total;
    const auto kernel = vector_kernel<Op>;
    const Grid grid(plan.count(), plan.room * Op::kInputs * int(sizeof(typename Op::Element)));
    if constexpr (Op::kFolds) {
      if (plan.chunks.value() > 1) {
        static LaunchCounter launches("merged chunks");
        launches.add();
        const Vectors chunks(AxisSplit{plan.split.outer, plan.chunks.value(), plan.split.inner});
        const Tensor scratch =
            empty({chunks.length + 1, chunks.count, sizeof(Total)}, {DType::UInt8, Device::CUDA});
        auto* merged = static_cast<Total*>(write_bytes(scratch));
        Total* partials = merged + chunks.count;
        launch_kernel(kernel, grid, op, plan, partials, nullptr);
        launch_teams(chunks.count, chunks.length / (plan.split.inner == 1 ? 1 : 2),
                     MergeChunks<Op>{op, partials, merged, chunks});
        if (Op::kMapNeedsTotal) launch_kernel(kernel, grid, op, plan, nullptr, merged);
        return;
      }
    }
    launch_kernel(kernel, grid, op, plan, nullptr, nullptr);
  }
};

}  // namespace ballast::detail
