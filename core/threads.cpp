#include <ballast/core/base/environment.h>
#include <ballast/core/base/machine.h>
#include <ballast/core/base/message.h>
#include <ballast/core/base/parallel.h>
#include <ballast/core/threads.h>

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <utility>

namespace ballast {

using namespace detail;

constexpr int kMostThreads = 1024;

// A child of fork() inherits the record of the pool but not its threads, and would wait for them for ever. So
// the forking thread's pool is ended first, and parent and child each start a new one when they need it.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

// The number lives in OpenMP, where oneDNN reads it too.
int num_threads() {
  thread_local bool limited = false;
  if (!std::exchange(limited, true)) {
    const int most = environment("OMP_NUM_THREADS").empty() ? machine_cores() : kMostThreads;
    omp_set_num_threads(std::min({omp_get_max_threads(), most, kMostThreads}));
  }
  return omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
}

void set_num_threads(int count) {
  expect(count >= 1 && count <= kMostThreads, "set_num_threads", "expected 1 to ", kMostThreads, ", got ",
         count);
  num_threads();
  omp_set_num_threads(count);
}

void detail::share_out(int64_t count, bool worthwhile, const void* state, PartRunner run) {
  if (!worthwhile || count < 2 || num_threads() == 1) return run(state, 0, count);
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
