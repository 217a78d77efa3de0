#pragma once

#include <ballast/core/kernels/bn_backward.h>

#include <algorithm>

namespace ballast::detail {

template <class Exec>
class BatchNormKernels : public BatchNormBackend {
 public:
  void moments(const Tensor& moments, const Tensor& x, bool accumulate,
               const BnConclusion* conclusion) const override {
    with_float_type(x.dtype(), [&]<class T>(T) {
      const Conclude<Wide<T>> conclude(conclusion, Exec::faults());
      Exec::channel_pass(channels_of(x), MeasureMoments<T>(x, channels_of(x), moments, accumulate, conclude));
      count_batch(conclude, moments);
    });
  }

  void merge(const Tensor& moments, const Tensor& parts, const BnConclusion* conclusion) const override {
    with_wide_type(conclusion != nullptr ? conclusion->stats.dtype() : DType::Float64, [&]<class A>(A) {
      const Conclude<A> conclude(conclusion, Exec::faults());
      const int64_t channels = moments.size(1);
      Exec::for_each(channels, MergeMoments<A>{write<double>(moments), read<double>(parts), parts.size(0),
                                               channels, conclude});
      count_batch(conclude, moments);
    });
  }

  void stats_from_running(const Tensor& stats, const Tensor& mean, const Tensor& variance,
                          double eps) const override {
    with_wide_type(stats.dtype(), [&]<class A>(A) {
      Exec::for_each(mean.numel(), StatsFromRunning<A>{write<A>(stats), read<A>(mean), read<A>(variance),
                                                       mean.numel(), eps});
    });
  }

  void assign_slots(const Tensor& count, const BnFunction& function, DType dtype,
                    int64_t capacity) const override {
    with_wide_type(dtype, [&]<class A>(A) {
      Exec::for_each_team(
          1, function.slots.numel(),
          AssignSlots<A>{write<int32_t>(function.slots), write<int32_t>(count), BnParameters<A>(function),
                         Precision::of(dtype), capacity, Exec::faults()});
    });
  }

  Tensor make_mask(const Tensor& x) const override {
    const int pack = 16 / static_cast<int>(size_of(x.dtype()));
    if (x.dtype() == DType::Float64 || !Exec::packs_masks(channels_of(x), pack)) return {};
    return empty({x.numel() / pack}, {DType::UInt8, x.device()});
  }

  void apply(const BnForward& problem) const override {
    with_apply(problem, [&](const auto& op) { Exec::channel_pass(channels_of(problem.x), op); });
  }

  void forward(const Tensor& moments, const BnConclusion& conclusion,
               const BnForward& problem) const override {
    const ChannelGeometry geometry = channels_of(problem.x);
    with_apply(problem, [&]<class T, class Activation, Extra kExtra>(
                            const BnApply<T, Activation, kExtra>& op) {
      const Conclude<Wide<T>> conclude(&conclusion, Exec::faults());
      run_both<Activation>(geometry, MeasureMoments<T>(problem.x, geometry, moments, false, conclude), op);
      count_batch(conclude, moments);
    });
  }

  void backward_sums(const BnSums& results, const BnBackward& problem, bool frozen) const override;
  void backward_apply(const Tensor& sums, const Tensor& moments, const BnBackward& problem) const override;
  void backward(const BnSums& results, const Tensor& moments, const BnBackward& problem) const override;

  void parameter_gradients(const BnSums& results, const BnFunction& function, double share) const override {
    with_wide_type(function.stats.dtype(), [&]<class A>(A) {
      Exec::for_each(function.stats.size(1), ParameterGradients<A>(results, function, share));
    });
  }

 private:
  static ChannelGeometry channels_of(const Tensor& x) { return ChannelGeometry::across(split_at(x, 1)); }

  template <class A>
  static void count_batch(const Conclude<A>& conclude, const Tensor& moments) {
    if (conclude.cumulative && conclude.batches != nullptr)
      Exec::for_each(1, CountBatch<A>{conclude, read<double>(moments)});
  }

  // ELU is bound by its arithmetic, and so does without a second set of kernels.
  template <class Activation, class First, class Second>
  static void run_both(const ChannelGeometry& geometry, const First& first, const Second& second) {
    if constexpr (std::is_same_v<Activation, formula::Elu>) {
      Exec::channel_pass(geometry, first);
      Exec::channel_pass(geometry, second);
    } else {
      Exec::channel_passes(geometry, first, second);
    }
  }

  template <class T>
  static Spare<T> spare_at(T* rows, const Tensor& x) {
    const ChannelGeometry geometry = channels_of(x);
    return {rows, geometry.outer * geometry.inner, Divisor(geometry.inner), Divisor(geometry.channels)};
  }

  // Calls f with the apply step's op.
  template <class F>
  static void with_apply(const BnForward& problem, F&& f) {
    const BnFunction& function = problem.function;
    with_float_type(problem.x.dtype(), [&]<class T>(T) {
      const auto run = [&]<class Activation, Extra kExtra>(Activation,
                                                           std::integral_constant<Extra, kExtra>) {
        using A = Wide<T>;
        BnApply<T, Activation, kExtra> op{
            {{read<T>(problem.x)}, {write<T>(problem.out)}, {write<uint8_t>(problem.mask)}},
            BnParameters<A>(function),
            read<A>(function.running_mean),
            read<A>(function.running_var),
            function.eps,
            spare_at(write<T>(function.spare), problem.x)};
        if constexpr (kExtra == Extra::Side) op.inputs[1] = read<T>(problem.side);
        f(op);
      };
      if (problem.side.defined() || problem.mask.defined()) {
        run(formula::Relu{}, std::integral_constant<Extra, Extra::Side>{});
      } else if (function.spare.defined()) {
        with_activation<true>(
            function, [&](auto formula) { run(formula, std::integral_constant<Extra, Extra::Spare>{}); });
      } else {
        with_activation<false>(
            function, [&](auto formula) { run(formula, std::integral_constant<Extra, Extra::None>{}); });
      }
    });
  }

  // Calls f with the ops of the two backward steps, of which only the second writes.
  template <class F>
  static void with_backward(const BnSums& results, const Tensor& moments, const BnBackward& problem, F&& f) {
    const BnFunction& function = problem.function;
    with_float_type(problem.dout.dtype(), [&]<class T>(T) {
      const BnParameters<Wide<T>> p(function);
      const auto run = [&]<class Recover>(const Recover& recover, const Tensor& kept) {
        const bool bits = problem.mask.defined() && problem.mask.dtype() == DType::UInt8;
        const Mask<T> mask{bits ? const_cast<uint8_t*>(read<uint8_t>(problem.mask)) : nullptr,
                           bits ? nullptr : read<T>(problem.mask)};
        const T* dout = read<T>(problem.dout);
        BnBackwardSums<T, Recover> first{{{{dout, read<T>(kept)}, {}, mask}, recover},
                                         {results, function, 1},
                                         results.accumulate,
                                         Exec::faults()};
        BnBackwardApply<T, Recover> second{{{{dout, read<T>(kept)}, {write<T>(problem.dx)}, mask}, recover},
                                           read<double>(results.sums),
                                           read<double>(moments)};
        if constexpr (Recover::kReadsMask) second.outputs[1] = write<T>(problem.dside);
        f(typename Recover::Activation{}, first, second);
      };
      if (problem.mask.defined()) {
        run(FromInput<T, formula::Relu, true>{p}, problem.x);
      } else if (problem.out.defined()) {
        const auto rounding = Wide<T>(Precision::of(dtype_of<T>()).rounding);
        with_activation<true>(function, [&]<class Activation>(Activation) {
          run(FromOutput<T, Activation>{p, spare_at(read<T>(function.spare), problem.out), rounding},
              problem.out);
        });
      } else {
        with_activation<false>(function, [&]<class Activation>(Activation) {
          run(FromInput<T, Activation, false>{p}, problem.x);
        });
      }
    });
  }
};

// These three are defined apart, so that a backend can compile them in another file.

template <class Exec>
void BatchNormKernels<Exec>::backward_sums(const BnSums& results, const BnBackward& problem,
                                           bool frozen) const {
  with_backward(results, {}, problem, [&](auto /*formula*/, auto& first, const auto& second) {
    if (frozen) std::copy(std::begin(second.outputs), std::end(second.outputs), first.outputs);
    Exec::channel_pass(channels_of(problem.dout), first);
  });
}

template <class Exec>
void BatchNormKernels<Exec>::backward_apply(const Tensor& sums, const Tensor& moments,
                                            const BnBackward& problem) const {
  with_backward({sums}, moments, problem, [&](auto /*formula*/, const auto& /*first*/, const auto& second) {
    Exec::channel_pass(channels_of(problem.dout), second);
  });
}

template <class Exec>
void BatchNormKernels<Exec>::backward(const BnSums& results, const Tensor& moments,
                                      const BnBackward& problem) const {
  with_backward(results, moments, problem,
                [&]<class Activation>(Activation, const auto& first, const auto& second) {
                  run_both<Activation>(channels_of(problem.dout), first, second);
                });
}

}  // namespace ballast::detail
