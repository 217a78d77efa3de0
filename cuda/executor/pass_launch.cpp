#include <ballast/core/runtime/launch_count.h>
#include <ballast/cuda/executor/pass_launch.h>

namespace ballast::detail {

void launch_stream_pass(const ChannelGeometry& geometry, const PassTraits& traits, const void* kernel,
                        const void* adder, const void* op) {
  const StreamPlan plan = plan_stream_pass(geometry, traits);
  const int64_t channels = geometry.batches * geometry.channels;
  const DType wide = traits.element_bytes == 8 ? DType::Float64 : DType::Float32;
  const bool in_chunks = traits.sums > 0 && plan.chunks > 1;
  const Tensor memory =
      in_chunks ? empty({channels, traits.sums, plan.chunks}, {wide, Device::CUDA}) : Tensor();
  const void* partials = write_bytes(memory);
  static LaunchCounter launches("stream pass");
  launches.add();
  const void* arguments[] = {op, &plan, &partials};
  launch_grid(kernel, plan.tiling.tiles * plan.chunks, arguments);
  if (!in_chunks) return;
  const int chunks = static_cast<int>(plan.chunks);
  const int team = team_size(chunks, 2);
  const void* to_add[] = {op, &partials, &chunks, &channels, &team};
  launch_grid(adder, ceil_div(channels, kBlock / team), to_add);
}

bool launch_resident_pass(const ChannelGeometry& geometry, const PassTraits& traits, int scratch_bytes,
                          int stage_bytes, const void* kernel, const void* first, const void* second) {
  const ResidentPlan plan =
      plan_resident_pass(geometry, traits, (card_limits().shared_bytes - scratch_bytes) / stage_bytes);
  if (plan.groups == 0) return false;
  Grid grid(int64_t{plan.groups} * plan.members, plan.ring_stages * stage_bytes);
  grid.together = plan.members > 1;
  const void* boxes = device_mailboxes();
  const void* arguments[] = {first, second, &plan, &boxes};
  if (!launch_grid(kernel, grid, arguments)) return false;
  static LaunchCounter launches("resident pass");
  launches.add();
  return true;
}

}  // namespace ballast::detail
