#pragma once

#include <ballast/core/device.h>

#include <functional>
#include <memory>

// Lets a GPU run a job beside the work that is queued after it, such as a weight gradient beside the rest of
// backward. Callers need not care when it ends: the job's memory is kept alive, and whatever next conflicts
// with its reads and writes waits for it.
namespace ballast::detail {

class Storage;

constexpr int kLanes = 6;

// Runs `job` on a lane, after the job before it there. It may not use BN or Normalize, whose kernels share
// one set of mailboxes, nor exchange with other ranks. On the CPU it is a plain call.
void run_beside(Device device, int lane, const std::function<void()>& job);
// Makes later work wait for a lane's job, and lets go of its memory.
void join_lane(Device device, int lane);
void join_lanes();
// The GPU's lanes from 1 on, in turn.
int next_lane();

// For every use of GPU memory.
void note_lane_use(const std::shared_ptr<Storage>& storage, bool writing);

}  // namespace ballast::detail
