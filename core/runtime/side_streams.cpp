#include <ballast/core/runtime/capture.h>
#include <ballast/core/runtime/gpu_client.h>
#include <ballast/core/runtime/runtime.h>
#include <ballast/core/runtime/side_streams.h>
#include <ballast/core/runtime/storage.h>
#include <ballast/core/runtime/trace_log.h>

#include <algorithm>
#include <atomic>
#include <utility>

namespace ballast::detail {
namespace {

// Outside captures all threads share them, so that one finds the jobs on a tensor that another has passed to
// it. Never destroyed, since the allocator may go first.
SideJobs& side_jobs(const GpuClient& client) {
  static auto& shared = *new SideJobs;
  return client.capture != nullptr ? client.capture->side_jobs : shared;
}

// How many jobs hold a storage, those of all captures included. It spares most accesses the lock.
std::atomic_ref<unsigned> jobs_using(Storage& storage) { return std::atomic_ref(storage.streams_using); }
std::atomic_ref<unsigned> jobs_writing(Storage& storage) { return std::atomic_ref(storage.streams_writing); }

SideJob::Use* find_use(SideJob& job, const std::shared_ptr<Storage>& storage) {
  const auto use = std::ranges::find(job.used, storage, &SideJob::Use::storage);
  return use != job.used.end() ? &*use : nullptr;
}

// Holds the lock on a client's side jobs. The memory of those that it ends is let go after the lock, because
// that may call a user's function.
class LockedJobs {
 public:
  explicit LockedJobs(GpuClient& client) : client_(client), all_(side_jobs(client)), lock_(all_.mutex) {}

  SideJob& operator[](int stream) { return all_.jobs[stream]; }

  void join(int stream) {
    SideJob& job = all_.jobs[stream];
    if (!job.busy) return;
    runtime(Device::CUDA).order(stream, client_.stream);
    if (client_.stream != kMainStream || job.open) return;
    for (SideJob::Use& use : job.used) {
      --jobs_using(*use.storage);
      if (use.writing) --jobs_writing(*use.storage);
      ended_.push_back(std::move(use.storage));
    }
    job.used.clear();
    job.busy = false;
  }

 private:
  std::vector<std::shared_ptr<Storage>> ended_;
  GpuClient& client_;
  SideJobs& all_;
  std::lock_guard<std::mutex> lock_;
};

// False if another thread is still queuing a job there.
bool open_side_job(GpuClient& client, int stream) {
  LockedJobs jobs(client);
  if (jobs[stream].open) return false;
  jobs.join(stream);
  jobs[stream].solitude = client.solitude();
  runtime(Device::CUDA).order(kMainStream, stream);
  jobs[stream].busy = jobs[stream].open = true;
  client.stream = stream;
  return true;
}

void close_side_job(GpuClient& client) {
  LockedJobs jobs(client);
  const int stream = std::exchange(client.stream, kMainStream);
  jobs[stream].open = false;
  // Another library orders its work with the main stream alone.
  if (std::ranges::any_of(jobs[stream].used, [](const auto& use) { return use.storage->shared(); }))
    jobs.join(stream);
}

}  // namespace

int current_stream() { return GpuClient::current().stream; }

void run_beside(Device device, int stream, const std::function<void()>& job) {
  if (device == Device::CPU) return job();
  GpuClient& client = GpuClient::current();
  if (client.stream != kMainStream || trace_forbids_side_streams() || !open_side_job(client, stream))
    return job();
  try {
    job();
  } catch (...) {
    close_side_job(client);
    throw;
  }
  close_side_job(client);
}

int next_side_stream() {
  SideJobs& all = side_jobs(GpuClient::current());
  const std::lock_guard lock(all.mutex);
  // Starting over when all are idle makes each step like the last, also in its use of memory.
  return all.turn = std::ranges::any_of(all.jobs, &SideJob::busy) ? (all.turn + 1) % kSideStreams : 0;
}

void join_side_streams() {
  LockedJobs jobs(GpuClient::current());
  for (int stream = 0; stream < kSideStreams; ++stream) jobs.join(stream);
}

void note_stream_use(const std::shared_ptr<Storage>& storage, bool writing) {
  GpuClient& client = GpuClient::current();
  const bool may_conflict = (writing ? jobs_using(*storage) : jobs_writing(*storage)) != 0;
  if (!may_conflict && client.stream == kMainStream) return;
  LockedJobs jobs(client);
  for (int stream = 0; may_conflict && stream < kSideStreams; ++stream) {
    const SideJob::Use* use = find_use(jobs[stream], storage);
    if (stream != client.stream && use != nullptr && (writing || use->writing)) jobs.join(stream);
  }
  if (client.stream == kMainStream) return;
  SideJob& job = jobs[client.stream];
  SideJob::Use* use = find_use(job, storage);
  if (use != nullptr && (use->writing || !writing)) return;
  // Since the job began, another thread may have queued work on this memory and then freed it.
  if (client.capture == nullptr && (!job.solitude || job.solitude != client.solitude()))
    runtime(Device::CUDA).order(kMainStream, client.stream);
  if (use == nullptr) {
    use = &job.used.emplace_back(SideJob::Use{storage});
    ++jobs_using(*storage);
  }
  use->writing = writing;
  if (writing) ++jobs_writing(*storage);
}

}  // namespace ballast::detail
