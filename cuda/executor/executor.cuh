#pragma once

#include <ballast/cuda/executor/aligned_copies.h>
#include <ballast/cuda/executor/resident_pass.cuh>
#include <ballast/cuda/executor/stream_pass.cuh>

namespace ballast::detail {

// Runs kernels on the GPU's stream; see core/kernels/kernel.h, and docs/kernels.md for the channel passes.
struct CudaExecutor {
  static constexpr bool kVectorizes = false;

  template <class F>
  static void for_each(int64_t count, const F& f) {
    launch_kernel(for_each_kernel<F>, ceil_div(count, kBlock), count, f);
  }

  template <class T, class F>
  static void for_each_element(int64_t count, const F& f) {
    for_each(count, f);
  }

  template <class F>
  static void for_each_team(int64_t count, int64_t length, const F& f) {
    launch_teams(count, length, f);
  }

  template <class Op>
  static void channel_pass(const ChannelGeometry& geometry, Op op) {
    using T = typename Op::Element;
    AlignedCopies copies(geometry.batches * geometry.outer * geometry.channels * geometry.inner * sizeof(T));
    if constexpr (kPackSize<T> != 1) {
      for (const T*& input : op.inputs) input = static_cast<const T*>(copies.input(input));
      for (T*& output : op.outputs) output = static_cast<T*>(copies.output(output));
    }
    with_seat<Op>(geometry, [&]<class Seat>(Seat*) { run_stream_pass<Seat>(geometry, op); });
    copies.write_back();
  }

  template <int kInput, class Op, class... Target>
  static void piece_pass(const ChannelGeometry& geometry, const Op& op, const PieceTable& source,
                         const Target&... target) {
    channel_pass(geometry, InPieces<Op, kInput, sizeof...(Target) != 0>{op, {source, target...}});
  }

  template <class First, class Second>
  static bool joint_pass(const ChannelGeometry& geometry, const First& first, const Second& second) {
    bool done = false;
    if constexpr (kMaySpecialize<typename First::Element>) {
      with_seat<Second>(geometry, [&]<class Seat>(Seat*) {
        done = starts_aligned(second) && run_resident_pass<Seat>(geometry, first, second);
      });
    }
    return done;
  }

  // float64 is for checking, and sizes that do not make whole packs are rare.
  template <class T>
  static constexpr bool kMaySpecialize = !std::is_same_v<T, double>;
  template <class T>
  static bool specializes(const ChannelGeometry& geometry) {
    return kMaySpecialize<T> && packs_masks(geometry, kPackSize<T>);
  }

  static bool packs_masks(const ChannelGeometry& geometry, int pack) {
    return !Tiling::ragged(geometry, pack);
  }

  static Faults* faults() { return device_faults(); }

 private:
  template <class Op, class F>
  static void with_seat(const ChannelGeometry& geometry, F&& f) {
    constexpr int N = kPackSize<typename Op::Element>;
    if constexpr (N > 1 && !Op::kSpecialized) {
      if (Tiling::ragged(geometry, N)) return f(static_cast<Seat<N, true>*>(nullptr));
    }
    f(static_cast<Seat<N, false>*>(nullptr));
  }

  template <class Op>
  static bool starts_aligned(const Op& op) {
    bool good = true;
    for (const auto* input : op.inputs) good = good && aligned(input);
    for (const auto* output : op.outputs) good = good && aligned(output);
    return good;
  }
};

}  // namespace ballast::detail
