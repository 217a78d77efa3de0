#pragma once

#include <ballast/cuda/resident_pass.cuh>
#include <ballast/cuda/stream_pass.cuh>

namespace ballast::detail {

// Runs kernels on the GPU's stream; see core/kernels/kernel.h, and docs/kernels.md for the channel passes.
struct CudaExecutor {
  static constexpr int64_t kScratchBytes = int64_t{256} << 20;  // im2col's patches
  static constexpr bool kVectorizes = false;

  template <class F>
  static void for_each(int64_t count, const F& f) {
    launch(for_each_kernel<F>, ceil_div(count, kBlock), count, f);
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
  static void channel_pass(const ChannelGeometry& geometry, const Op& op) {
    if (!starts_aligned(op)) return pass_on_copies(geometry, op);
    with_seat<typename Op::Element>(geometry,
                                    [&]<class Seat>(Seat*) { launch_stream_pass<Seat>(geometry, op); });
  }

  template <class First, class Second>
  static void channel_passes(const ChannelGeometry& geometry, const First& first, const Second& second) {
    bool done = false;
    if constexpr (!std::is_same_v<typename First::Element, double>) {
      with_seat<typename First::Element>(geometry, [&]<class Seat>(Seat*) {
        done = starts_aligned(second) && launch_resident_pass<Seat>(geometry, first, second);
      });
    }
    if (done) return;
    channel_pass(geometry, first);
    channel_pass(geometry, second);
  }

  static bool packs_masks(const ChannelGeometry& geometry, int pack) {
    return !Tiling::ragged(geometry, pack);
  }

  static Faults* faults() { return CudaContext::get().faults; }

 private:
  template <class T, class F>
  static void with_seat(const ChannelGeometry& geometry, F&& f) {
    constexpr int N = kPackSize<T>;
    if (Tiling::ragged(geometry, N)) return f(static_cast<Seat<N, (N > 1)>*>(nullptr));
    f(static_cast<Seat<N, false>*>(nullptr));
  }

  template <class Op>
  static bool starts_aligned(const Op& op) {
    bool good = true;
    for (const auto* input : op.inputs) good = good && aligned(input);
    for (const auto* output : op.outputs) good = good && aligned(output);
    return good || kPackSize<typename Op::Element> == 1;
  }

  // Only views start inside a pack, and seldom, so they do without a set of kernels of their own.
  template <class Op>
  static void pass_on_copies(const ChannelGeometry& geometry, const Op& op) {
    using T = typename Op::Element;
    const int64_t count = geometry.batches * geometry.outer * geometry.channels * geometry.inner;
    Tensors copies;
    const auto fresh = [&] {
      return write<T>(copies.emplace_back(empty({count}, {dtype_of<T>(), Device::CUDA})));
    };
    const auto copy = [&](T* to, const T* from) {
      if (count > 0)
        check_cuda(
            cudaMemcpyAsync(to, from, count * sizeof(T), cudaMemcpyDeviceToDevice, CudaContext::get().stream),
            "copy");
      return to;
    };
    Op moved = op;
    for (const T*& input : moved.inputs) input = aligned(input) ? input : copy(fresh(), input);
    for (T*& output : moved.outputs) output = aligned(output) ? output : fresh();
    channel_pass(geometry, moved);
    for (int k = 0; k < Op::kOutputs; ++k) {
      if (moved.outputs[k] != op.outputs[k]) copy(op.outputs[k], moved.outputs[k]);
    }
  }
};

}  // namespace ballast::detail
