#pragma once

#include <cstdint>
#include <string>

namespace ballast::detail {

// Below this many items, waking the threads costs more than they save.
constexpr int64_t kParallelItems = 2048;

// The cores' worth of time that Linux's control groups allow, rounded up, or 0 if there is no limit.
// `membership` is like /proc/self/cgroup, and `mount` like /sys/fs/cgroup.
int cpu_quota(const std::string& membership, const std::string& mount);
// The machine's cores, within that quota.
int machine_cores();

void share_out(int64_t count, const void* state, void (*run)(const void* state, int64_t first, int64_t last));

// Calls f(first, last) on parts of [0, count): on the library's one pool of threads if `worthwhile`, and
// otherwise here. An exception is passed on once all parts have ended.
template <class F>
void in_parallel(int64_t count, bool worthwhile, const F& f) {
  if (!worthwhile || count < 2) return f(int64_t{0}, count);
  share_out(count, &f, [](const void* state, int64_t first, int64_t last) {
    (*static_cast<const F*>(state))(first, last);
  });
}

}  // namespace ballast::detail
