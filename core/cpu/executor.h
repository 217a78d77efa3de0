#pragma once

#include <ballast/core/cpu/channel_pass.h>

namespace ballast::detail {

// Runs kernels on OpenMP threads; see core/kernels/kernel.h.
struct CpuExecutor {
  static constexpr int64_t kScratchBytes = int64_t{1} << 20;  // im2col's patches, to stay in the L2 caches

  template <class F>
  static void for_each(int64_t count, const F& f) {
#pragma omp parallel for schedule(static) firstprivate(f) if (count >= kParallelItems)
    for (int64_t i = 0; i < count; ++i) f(i);
  }

  template <class F>
  static void for_each_team(int64_t count, int64_t length, const F& f) {
#pragma omp parallel for schedule(static) firstprivate(f) if (count * length >= kParallelItems && count > 1)
    for (int64_t i = 0; i < count; ++i) f(i, Solo{});
  }

  template <class Op>
  static void channel_pass(const ChannelGeometry& geometry, const Op& op) {
    CpuChannelPass<Op>(geometry, op).run();
  }

  template <class First, class Second>
  static void channel_passes(const ChannelGeometry& geometry, const First& first, const Second& second) {
    channel_pass(geometry, first);
    channel_pass(geometry, second);
  }

  static bool packs_masks(const ChannelGeometry& /*geometry*/, int /*pack*/) { return false; }

  static Faults* faults();
};

}  // namespace ballast::detail
