#pragma once

#include <ballast/cuda/executor/mailbox.cuh>
#include <ballast/cuda/executor/pass_launch.h>
#include <ballast/cuda/executor/ring.cuh>

// Two channel ops in one kernel, which holds a tile in shared memory from the first's sums to the second's
// results, and so reads it from memory once.
namespace ballast::detail {

template <class Op>
constexpr bool kMayPool = requires(Op op) {
  op.pooled;
};

// Replaces each owner's first two sums by the average over its pool; see channel_op.h. The whole block calls
// it, and `scratch` must be free, as it is afterwards.
__device__ __forceinline__ float2 pool_sums(float2 sums, float share, float own_share, int channel, int size,
                                            TileScratch<float>& scratch) {
  auto* all = reinterpret_cast<float2*>(scratch.sums);
  if (channel >= 0) all[channel] = {sums.x * share, sums.y * share};
  __syncthreads();
  sums = {0, 0};
#pragma unroll 1
  for (int i = 0, first = channel / size * size; i < size && channel >= 0; ++i)
    sums = {sums.x + all[first + i].x, sums.y + all[first + i].y};
  __syncthreads();
  const float whole = own_share * static_cast<float>(size);
  return whole == 0 ? float2{0, 0} : float2{sums.x / whole, sums.y / whole};
}

template <class Seat, class First, class Second>
__global__ void __launch_bounds__(kBlock, 2)
    resident_kernel(const __grid_constant__ First first, const __grid_constant__ Second second,
                    const __grid_constant__ ResidentPlan plan, Mail* boxes) {
  extern __shared__ uint4 ring_memory[];
  __shared__ TileScratch<float> scratch;
  const Tiling& t = plan.tiling;
  // The two blocks of a multiprocessor are usually half a grid apart, and so in different groups.
  const int group = static_cast<int>(blockIdx.x) / plan.members;
  const int member = static_cast<int>(blockIdx.x) % plan.members;
  const Seat seat(t);
  const Mailboxes<First::kSums> mail{boxes + group * plan.members * kBoxesPerBlock, member, plan.members};
  Ring<Seat, Second, First::kInputs> ring(second, plan, seat, group, member, ring_memory);
  const int dropped = ring.dropped();
  const auto open = [&](int index) {
    const Tile tile(t, index);
    return index < t.tiles && seat.owns(t, tile) ? first.open(tile.channel + seat.owned(t))
                                                 : typename First::Lane{};
  };

  await_earlier_kernels();

  typename First::Lane next_lane = open(group);  // before the ring's loads, behind which it would queue
  if (2 * group >= plan.groups && plan.delay_ns > 0) __nanosleep(plan.delay_ns);
  for (int i = 0; i < plan.ring_stages; ++i) ring.refill();
  for (int index = group; index < t.tiles; index += plan.groups) {
    const Tile tile(t, index);
    const auto column = ring.column_of(index);
    const bool owner = seat.owns(t, tile);
    const typename First::Lane first_lane = next_lane;

    float sums[First::kSums];
    {
      TileWorker<Seat, First> worker(first, t, tile, seat, first_lane, scratch);
      for (int stage = 0; stage < plan.stages; ++stage) {
        ring.template run<false>(first, worker, column, stage, greater(0, stage - dropped));
        if (stage < dropped) ring.refill();
      }
      ring.prefetch();
      worker.add_up(t, tile, seat, scratch, sums);
    }

    // The owners read their next constants while the sums travel.
    if (plan.members > 1) {
      if (owner) mail.post(seat.owned(t), sums);
      mail.serve(tile.channels);
    }
    typename Second::Lane second_lane{};
    if (owner) second_lane = second.prepare(tile.channel + seat.owned(t));
    next_lane = open(index + plan.groups);
    __syncthreads();  // which also frees the scratch
    if (owner && plan.members > 1) mail.collect(seat.owned(t), sums);
    float2 pooled{sums[0], sums[First::kSums > 1 ? 1 : 0]};
    if constexpr (kMayPool<First>) {
      if (first.pooled > 1) {
        pooled = pool_sums(pooled, first.share(first_lane), second.share(second_lane),
                           owner ? seat.owned(t) : -1, first.pooled, scratch);
        if constexpr (First::kFinishesPooled) sums[0] = pooled.x, sums[1] = pooled.y;
      }
    }
    if (owner) {
      double totals[First::kSums];
#pragma unroll
      for (int k = 0; k < First::kSums; ++k) totals[k] = k == 0 ? pooled.x : k == 1 ? pooled.y : sums[k];
      second.complete(second_lane, first, first_lane, totals);
    }

    TileWorker<Seat, Second> worker(second, t, tile, seat, second_lane, scratch);
    // Spread over the group, this holds up few warps, and the others keep memory busy meanwhile.
    if (owner && (threadIdx.x / kWarp + index) % plan.members == member) {
      double totals[First::kSums];
#pragma unroll
      for (int k = 0; k < First::kSums; ++k) totals[k] = sums[k];
      first.finish(tile.channel + seat.owned(t), first_lane, totals);
    }
    for (int step = 0; step < plan.stages; ++step) {
      const int stage = step + dropped < plan.stages ? step + dropped : plan.stages - 1 - step;
      ring.template run<true>(second, worker, column, stage, 0);
      ring.refill();
    }
    __syncthreads();
  }
}

template <class Seat, class First, class Second>
bool run_resident_pass(const ChannelGeometry& geometry, const First& first, const Second& second) {
  using Inputs = Ring<Seat, Second, First::kInputs>;
  PassTraits traits{sizeof(typename First::Element), Seat::kPack, Inputs::kBatch, First::kSums, true};
  if constexpr (kMayPool<First>) traits.pooled = first.pooled;
  return launch_resident_pass(geometry, traits, sizeof(TileScratch<float>), Inputs::kStageBytes,
                              reinterpret_cast<const void*>(resident_kernel<Seat, First, Second>), &first,
                              &second);
}

}  // namespace ballast::detail
