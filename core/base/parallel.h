#pragma once

#include <cstdint>

namespace ballast::detail {

// Below this many items, waking the threads costs more than they save.
constexpr int64_t kParallelItems = 2048;
constexpr int64_t kParallelElements = 8 * kParallelItems;  // the same for a vector loop

using PartRunner = void (*)(const void* state, int64_t first, int64_t last);
void share_out(int64_t count, bool worthwhile, const void* state, PartRunner run);

// Calls f(first, last) on parts of [0, count): on the library's one pool of threads if `worthwhile`, and
// otherwise here. An exception is passed on once all parts have ended.
template <class F>
void in_parallel(int64_t count, bool worthwhile, const F& f) {
  share_out(count, worthwhile, &f, [](const void* state, int64_t first, int64_t last) {
    (*static_cast<const F*>(state))(first, last);
  });
}

}  // namespace ballast::detail
