#include <ballast/core/backend/runtime.h>
#include <ballast/core/detail/lanes.h>
#include <ballast/core/detail/storage.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace ballast::detail {
namespace {

struct Lane {
  bool busy = false;
  std::vector<std::shared_ptr<Storage>> used;
};

// One thread at a time drives the GPU. Never destroyed, since the allocator may go first.
std::array<Lane, kLanes>& lanes() {
  static auto& all = *new std::array<Lane, kLanes>;
  return all;
}

int current = kMainLane;

}  // namespace

void run_beside(Device device, int lane, const std::function<void()>& job) {
  if (device == Device::CPU || current != kMainLane) return job();
  join_lane(device, lane);
  Runtime& gpu = runtime(device);
  gpu.order(kMainLane, lane);
  lanes()[lane].busy = true;
  struct Switch {
    Runtime& gpu;
    ~Switch() { gpu.use_lane(current = kMainLane); }
  } const back{gpu};
  gpu.use_lane(current = lane);
  job();
}

void join_lane(Device device, int lane) {
  if (device == Device::CPU || !lanes()[lane].busy) return;
  if (current != kMainLane) return runtime(device).order(lane, current);
  const Lane ended = std::exchange(lanes()[lane], {});
  for (const auto& storage : ended.used) {
    storage->lanes_using &= ~(1U << lane);
    storage->lanes_writing &= ~(1U << lane);
  }
  runtime(device).order(lane, kMainLane);
}

int next_lane() {
  static int turn = 0;
  // Starting over when all are idle makes each step like the last, also in its use of memory.
  turn = std::ranges::any_of(lanes(), &Lane::busy) ? turn % (kLanes - 1) + 1 : 1;
  return turn;
}

void join_lanes() {
  for (int lane = 0; lane < kLanes; ++lane) join_lane(Device::CUDA, lane);
}

void note_lane_use(const std::shared_ptr<Storage>& storage, bool writing) {
  const unsigned conflicts = writing ? storage->lanes_using : storage->lanes_writing;
  for (int lane = 0; conflicts >> lane != 0; ++lane) {
    if (lane != current && (conflicts >> lane & 1) != 0) join_lane(Device::CUDA, lane);
  }
  if (current == kMainLane) return;
  if ((storage->lanes_using >> current & 1) == 0) lanes()[current].used.push_back(storage);
  storage->lanes_using |= 1U << current;
  if (writing) storage->lanes_writing |= 1U << current;
}

}  // namespace ballast::detail
