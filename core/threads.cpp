#include <ballast/core/detail/check.h>
#include <ballast/core/detail/environment.h>
#include <ballast/core/detail/parallel.h>
#include <ballast/core/threads.h>

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <mutex>
#include <thread>
#include <utility>

namespace ballast {

using namespace detail;

namespace {

constexpr int kMostThreads = 1024;

// In version 2 the quota and the period share a file. No limit reads "max", or in version 1, -1.
double quota_of_group(const std::string& folder) {
  double quota = 0;
  double period = 0;
  std::ifstream(folder + "/cpu.max") >> quota >> period;
  std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
  std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

}  // namespace

int detail::cpu_quota(const std::string& membership, const std::string& mount) {
  double least = INFINITY;
  std::ifstream groups(membership);
  for (std::string line; std::getline(groups, line);) {  // number:controllers:path
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && text(",", controllers, ",").find(",cpu,") == std::string::npos) continue;
    // A limit may be set on any group above ours, and a container may see only its own, as the root.
    const std::string path = line.substr(second + 1) + "/";
    for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1))
      least = std::min(least, quota_of_group(text(mount, "/", controllers, path.substr(0, end))));
  }
  return least <= kMostThreads ? static_cast<int>(std::ceil(least)) : 0;
}

int detail::machine_cores() {
  static const int quota = cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
  static const int cores = std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
  return quota > 0 ? std::min(quota, cores) : cores;
}

// The number lives in OpenMP, where oneDNN reads it too.
int num_threads() {
  thread_local bool limited = false;
  if (!std::exchange(limited, true) && environment("OMP_NUM_THREADS").empty())
    omp_set_num_threads(std::min(omp_get_max_threads(), machine_cores()));
  return omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
}

void set_num_threads(int count) {
  expect(count >= 1 && count <= kMostThreads, "set_num_threads", "expected 1 to ", kMostThreads, ", got ",
         count);
  num_threads();
  omp_set_num_threads(count);
}

void detail::share_out(int64_t count, const void* state, void (*run)(const void*, int64_t, int64_t)) {
  if (num_threads() == 1) return run(state, 0, count);
  std::mutex mutex;
  std::exception_ptr failure;
#pragma omp parallel
  {
    const int64_t parts = omp_get_num_threads();
    const int64_t first = count * omp_get_thread_num() / parts;
    const int64_t last = count * (omp_get_thread_num() + 1) / parts;
    try {
      if (first < last) run(state, first, last);
    } catch (...) {
      const std::lock_guard lock(mutex);
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ballast
