#pragma once

#include <ballast/core/ops/launch.h>

namespace ballast::detail {

// Adds 1 to counts[label, prediction] for each sample. All three are int64.
struct CountPairs {
  Tensor counts, labels, predictions;
  int64_t ignored;

  template <class Exec>
  void run() const;
};

}  // namespace ballast::detail

#ifdef BALLAST_KERNELS
#include <ballast/core/kernels/kernel.h>

namespace ballast::detail {

struct CountPair {
  int64_t* counts;
  const int64_t* labels;
  const int64_t* predictions;
  int64_t classes, ignored;
  Faults* faults;

  BALLAST_INLINE void operator()(int64_t sample) const {
    const int64_t label = labels[sample];
    if (label == ignored) return;
    if (label < 0 || label >= classes) return note_out_of_range(&faults->labels, label, classes);
    atomic_add(counts + label * classes + predictions[sample], 1);
  }
};

template <class Exec>
void CountPairs::run() const {
  Exec::for_each(labels.numel(),
                 CountPair{write<int64_t>(counts), read<int64_t>(labels), read<int64_t>(predictions),
                           counts.size(0), ignored, Exec::faults()});
}

}  // namespace ballast::detail
#endif
