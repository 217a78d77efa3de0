#pragma once

#include <ballast/core/base/parallel.h>
#include <ballast/core/cpu/channel_sweeps.h>
#include <ballast/core/cpu/float_map.h>

namespace ballast::detail {

// Runs kernels on the pool's threads; see core/kernels/kernel.h.
struct CpuExecutor {
  static constexpr bool kVectorizes = true;

  template <class F>
  static void for_each(int64_t count, const F& f) {
    for_each_team(count, 1, [&](int64_t i, Solo /*team*/) { f(i); });
  }

  template <class F>
  static void for_each_team(int64_t count, int64_t length, const F& f) {
    in_parallel(count, count * length >= kParallelItems, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) f(i, Solo{});
    });
  }

  template <class T, class F>
  static void for_each_element(int64_t count, const F& f) {
    in_parallel(count, count >= kParallelElements, [&](int64_t first, int64_t last) {
      vectorized<T>([&] {
        const F own = f;
        const int64_t end = last;
        BALLAST_SIMD
        for (int64_t i = first; i < end; ++i) own(i);
      });
    });
  }

  // out[i] = f(left[i], right[i]) in float32, for any T whose wide type that is. `right` is read if kBoth.
  template <bool kBoth, class T, class F>
  static void map_floats(int64_t count, T* out, const T* left, const T* right, const F& f) {
    map_as_floats(dtype_of<T>(), count, out, left, kBoth ? right : nullptr, float_loop<F>, &f);
  }

  // For a kernel that writes its own loops over elements of T.
  template <class T, class F>
  static void in_vectors(const F& f) {
    vectorized<T>(f);
  }

  template <class Op>
  static void channel_pass(const ChannelGeometry& geometry, const Op& op, const SplitStreams& split = {}) {
    const ChannelCut cut(geometry);
    ChannelSweeps<Op>(cut, op, split).run();
  }

  template <int kInput, class Op, class... Target>
  static void piece_pass(const ChannelGeometry& geometry, const Op& op, const PieceTable& source,
                         const Target&... target) {
    channel_pass(geometry, op, {kInput, &source, &target...});
  }

  template <class First, class Second>
  static bool joint_pass(const ChannelGeometry& geometry, const First& first, const Second& second) {
    const ChannelCut cut(geometry);
    if (cut.chunks > 1) return false;
    ChannelSweeps<Second> then(cut, second);
    ChannelSweeps<First>(cut, first).run(&then);
    return true;
  }

  // A CPU trains in float32.
  template <class T>
  static constexpr bool kMaySpecialize = std::is_same_v<T, float>;
  template <class T>
  static bool specializes(const ChannelGeometry& /*geometry*/) {
    return kMaySpecialize<T>;
  }

  static bool packs_masks(const ChannelGeometry& /*geometry*/, int /*pack*/) { return false; }

  static Faults* faults();

 private:
  template <class F>
  static void float_loop(const void* f, int64_t count, float* out, const float* left, const float* right) {
    vectorized<float>([=] {
      const F own = *static_cast<const F*>(f);
      BALLAST_SIMD
      for (int64_t i = 0; i < count; ++i) out[i] = own(left[i], right[i]);
    });
  }
};

}  // namespace ballast::detail
