#pragma once

#include <ballast/core/kernels/bn_apply.h>
#include <ballast/core/kernels/bn_backward.h>
#include <ballast/core/kernels/bn_moments.h>

namespace ballast::detail {

template <class Exec>
struct BatchNormKernels : BatchNormBackend {
  static ChannelGeometry channels_of(const Tensor& x) { return ChannelGeometry::across(split_at(x, 1)); }

  template <class A>
  static void count_batch(const Conclude<A>& conclude, const Tensor& moments) {
    if (conclude.cumulative && conclude.batches != nullptr)
      Exec::for_each(1, CountBatch<A>{conclude, read<double>(moments)});
  }

  void moments(const Tensor& moments, const Tensor& x, bool accumulate,
               const BnConclusion* conclusion) const override {
    with_float_type(x.dtype(), [&]<class T>(T) {
      const Conclude<Wide<T>> conclude(conclusion, Exec::faults());
      Exec::channel_pass(
          channels_of(x),
          MeasureMoments<T>{{{read<T>(x)}}, channels_of(x), write<double>(moments), accumulate, conclude});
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

  void apply(const Tensor& out, const Tensor& x, const Tensor& side,
             const BnFunction& function) const override {
    with_float_type(x.dtype(), [&]<class T>(T) {
      with_activation(function.activation, [&]<class Activation>(Activation) {
        const BnParameters<Wide<T>> p(function);
        if constexpr (!std::is_same_v<Activation, formula::Silu>) {
          if (function.spare.defined()) {
            return Exec::channel_pass(
                channels_of(x),
                BnApply<T, Activation, true>{
                    {{read<T>(x)}, {write<T>(out)}}, p, write<T>(function.spare), function.spare.size(1)});
          }
        }
        Exec::channel_pass(
            channels_of(x),
            BnApply<T, Activation, false>{{{read<T>(x), read<T>(side)}, {write<T>(out)}}, p, nullptr, 0});
      });
    });
  }

  void backward_sums(const BnSums& results, const BnBackward& problem) const override {
    with_float_type(problem.dout.dtype(), [&]<class T>(T) {
      with_recovery<T>(problem, [&]<class Recover>(const Recover& recover, auto... inputs) {
        Exec::channel_pass(
            channels_of(problem.dout),
            BnBackwardSums<T, Recover>{{{inputs...}, {write<T>(results.frozen_dx), write<T>(results.dside)}},
                                       recover,
                                       {results, problem.function, 1},
                                       results.accumulate,
                                       Exec::faults()});
      });
    });
  }

  void backward_apply(const Tensor& dx, const Tensor& sums, const Tensor& moments,
                      const BnBackward& problem) const override {
    with_float_type(dx.dtype(), [&]<class T>(T) {
      with_recovery<T>(problem, [&]<class Recover>(const Recover& recover, auto... inputs) {
        Exec::channel_pass(
            channels_of(dx),
            BnBackwardApply<T, Recover>{
                {{inputs...}, {write<T>(dx)}}, recover, read<double>(sums), read<double>(moments)});
      });
    });
  }

  void parameter_gradients(const BnSums& results, const BnFunction& function, double share) const override {
    with_wide_type(function.stats.dtype(), [&]<class A>(A) {
      Exec::for_each(function.stats.size(1), ParameterGradients<A>(results, function, share));
    });
  }
};

}  // namespace ballast::detail
