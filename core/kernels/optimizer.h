#pragma once

#include <ballast/core/backend/optimizer.h>
#include <ballast/core/kernels/channel_op.h>

namespace ballast::detail {

struct Rate {
  const double* base;
  const double* factors;
  int64_t steps;
  const int64_t* step;

  explicit Rate(const Scheduled& rate)
      : base(read<double>(rate.base)),
        factors(read<double>(rate.factors)),
        steps(rate.factors.numel()),
        step(read<int64_t>(rate.step)) {}

  BALLAST_INLINE double now() const { return *base * factors[lesser(*step, steps - 1)]; }
};

// Updates the velocity, and returns the direction of descent.
template <class A>
BALLAST_INLINE A with_momentum(A gradient, A& velocity, A momentum, bool nesterov) {
  velocity = momentum * velocity + gradient;
  return nesterov ? gradient + momentum * velocity : velocity;
}

// Many tensors in one launch. Their addresses travel as kernel arguments, which hold 4 KiB.
template <class A>
struct SgdUpdate {
  static constexpr int kMostTensors = 96;
  static constexpr int kPack = kPackSize<A>;
  struct Entry {
    A* weight;
    const A* gradient;
    A* velocity;
    int64_t count;
    int64_t first_pack;
  };

  Rate rate;
  A momentum, weight_decay;
  bool nesterov;
  int size = 0;
  Entry entries[kMostTensors] = {};

  BALLAST_INLINE void operator()(int64_t pack) const {
    int low = 0;
    for (int high = size; high - low > 1;) {
      const int middle = (low + high) / 2;
      (entries[middle].first_pack <= pack ? low : high) = middle;
    }
    const Entry& entry = entries[low];
    const int64_t first = (pack - entry.first_pack) * kPack;
    if (first + kPack <= entry.count && aligned(entry.weight, entry.gradient))
      return update<kPack>(entry, first);
    for (int64_t i = first; i < lesser(first + kPack, entry.count); ++i) update<1>(entry, i);
  }

  template <int N>
  BALLAST_INLINE void update(const Entry& entry, int64_t first) const {
    auto w = load<N>(entry.weight + first);
    const auto g = load<N>(entry.gradient + first);
    auto v = entry.velocity != nullptr ? load<N>(entry.velocity + first) : Pack<A, N>{};
    const A lr = A(rate.now());
    BALLAST_UNROLL
    for (int k = 0; k < N; ++k) {
      w.at[k] -= lr * with_momentum(g.at[k] + weight_decay * w.at[k], v.at[k], momentum, nesterov);
    }
    store(entry.weight + first, w);
    if (entry.velocity != nullptr) store(entry.velocity + first, v);
  }
};

// Reads (gradient, velocity, weight), and writes the velocity.
template <class A>
struct MuonNorms : ChannelOp<A, 3, 1, 2> {
  struct Lane {
    A direction, weight;
  };
  A momentum;
  bool nesterov;
  double* squares;

  BALLAST_INLINE Lane open(int64_t /*channel*/, int64_t /*offset*/) const { return {}; }
  BALLAST_INLINE void step(Lane& lane, const A* in, A* out, int64_t /*position*/) const {
    out[0] = in[1];
    const A direction = with_momentum(in[0], out[0], momentum, nesterov);
    lane.direction += direction * direction;
    lane.weight += in[2] * in[2];
  }
  BALLAST_INLINE void close(const Lane& lane, int64_t /*channel*/, int64_t /*n*/, double* sums) const {
    sums[0] = lane.direction;
    sums[1] = lane.weight;
  }
  BALLAST_INLINE void finish(int64_t /*channel*/, const double* sums) const {
    squares[0] = sums[0];
    squares[1] = sums[1];
  }
};

template <class A, class T>
struct MuonDirection {
  T* direction;
  const A* gradient;
  const A* velocity;
  const double* squares;
  A momentum;
  bool nesterov;

  BALLAST_INLINE void operator()(int64_t i) const {
    const A value = nesterov ? gradient[i] + momentum * velocity[i] : velocity[i];
    direction[i] = convert<T>(value / greater(std::sqrt(A(squares[0])), A(1e-12)));
  }
};

template <class A, class T>
struct MuonUpdate {
  A* weight;
  const T* direction;
  const double* squares;
  Rate rate;
  const double* rescale;
  int64_t rescale_steps;
  A rows, weight_decay;

  BALLAST_INLINE void operator()(int64_t i) const {
    const bool due = rescale[lesser(*rate.step, rescale_steps - 1)] != 0 && squares[1] > 0;
    const A scale = due ? std::sqrt(rows / A(squares[1])) : 1;
    const A lr = A(rate.now());
    weight[i] = (weight[i] * scale - lr * convert<A>(direction[i])) * (1 - lr * weight_decay);
  }
};

template <class Exec>
struct OptimizerKernels final : OptimizerBackend {
  void increment(const Tensor& counter) const override {
    Exec::for_each(1, Increment{write<int64_t>(counter)});
  }

  void sgd(const SgdStep& step) const override {
    with_wide_type(step.weights.at(0).dtype(), [&]<class A>(A) {
      using Update = SgdUpdate<A>;
      for (size_t next = 0; next < step.weights.size();) {
        Update update{Rate(step.rate), A(step.momentum), A(step.weight_decay), step.nesterov};
        int64_t packs = 0;
        for (; next < step.weights.size() && update.size < Update::kMostTensors; ++next) {
          const int64_t count = step.weights[next].numel();
          update.entries[update.size++] = {write<A>(step.weights[next]), read<A>(step.gradients[next]),
                                           write<A>(step.velocities[next]), count, packs};
          packs += ceil_div(count, Update::kPack);
        }
        Exec::for_each(packs, update);
      }
    });
  }

  void muon_direction(const MuonStep& step) const override {
    with_float_type(step.direction.dtype(), [&]<class T>(T) {
      using A = Wide<T>;
      const A* gradient = read<A>(step.gradient);
      A* velocity = write<A>(step.velocity);
      double* squares = write<double>(step.squares);
      Exec::channel_pass({.inner = step.weight.numel()},
                         MuonNorms<A>{{{gradient, velocity, read<A>(step.weight)}, {velocity}},
                                      A(step.momentum),
                                      step.nesterov,
                                      squares});
      Exec::for_each(step.weight.numel(), MuonDirection<A, T>{write<T>(step.direction), gradient, velocity,
                                                              squares, A(step.momentum), step.nesterov});
    });
  }

  void muon_update(const MuonStep& step) const override {
    with_float_type(step.direction.dtype(), [&]<class T>(T) {
      using A = Wide<T>;
      Exec::for_each(step.weight.numel(),
                     MuonUpdate<A, T>{write<A>(step.weight), read<T>(step.direction),
                                      read<double>(step.squares), Rate(step.rate), read<double>(step.rescale),
                                      step.rescale.numel(), A(step.weight.size(0)), A(step.weight_decay)});
    });
  }
};

}  // namespace ballast::detail
