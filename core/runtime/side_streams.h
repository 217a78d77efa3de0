#pragma once

#include <ballast/core/device.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

// Lets a GPU run a job on a side stream, beside the work that is queued after it, such as a weight gradient
// beside the rest of backward. Callers need not care when it ends: the job's memory is kept alive, and
// whatever next conflicts with its reads and writes waits for it.
namespace ballast::detail {

class Storage;

constexpr int kMainStream = -1;
constexpr int kSideStreams = 6;  // numbered from 0

struct SideJob {
  struct Use {
    std::shared_ptr<Storage> storage;
    bool writing = false;
  };
  bool busy = false;                // the main stream has not waited for it
  bool open = false;                // its thread is still queuing it
  std::optional<int64_t> solitude;  // when it began; see gpu_client.h
  std::vector<Use> used;
};

// Those on one set of streams.
struct SideJobs {
  std::mutex mutex;
  std::array<SideJob, kSideStreams> jobs;
  int turn = 0;
};

// Where this thread's GPU work is queued now.
int current_stream();

// Runs `job` on a side stream, after the job before it there. It may not use BN or Normalize, whose kernels
// share one set of mailboxes, nor exchange with other ranks. On the CPU it is a plain call, and also while
// another thread is queuing a job on that stream.
void run_beside(Device device, int stream, const std::function<void()>& job);
// Makes later work wait for all side jobs, and lets go of their memory.
void join_side_streams();
// The side streams in turn.
int next_side_stream();

// For every use of GPU memory.
void note_stream_use(const std::shared_ptr<Storage>& storage, bool writing);

}  // namespace ballast::detail
