// The gradient of gather, where any number of picks may meet at one target. Sums must not depend on the order
// in which threads arrive, so a target with few picks adds them in their own order, and one with many adds
// them as integers.
#include <ballast/core/kernels/vectors.h>
#include <ballast/core/ops/gather.h>
#include <ballast/cuda/executor/executor.cuh>

#include <bit>

namespace ballast::detail {
namespace {

// Sums in fixed point, which commute exactly. Each target has its own unit, taken from the largest of its
// values, so a sum is at least as precise as one in float32. Every thread must have finished one of clear(),
// bound(), add() and value() before any starts the next.
struct FixedSums {
  static constexpr uint32_t kInfinity = 0x7f800000;
  unsigned long long* sums;  // beside an infinity, a bit for each sign that occurs
  uint32_t* largest;         // the bits of the largest magnitude, which order as it does, with NaN on top
  int precision;             // the bits that a value may take, so that no sum overflows

  __device__ void clear(uint32_t i) const {
    sums[i] = 0;
    largest[i] = 0;
  }

  __device__ void bound(uint32_t i, float value) const {
    const uint32_t bits = __float_as_uint(fabsf(value));
    if (bits >> 23 > largest[i] >> 23 || bits > kInfinity) atomicMax(largest + i, bits);
  }

  __device__ void add(uint32_t i, float value) const {
    const uint32_t bits = largest[i];
    if (bits < kInfinity) {
      atomicAdd(sums + i, static_cast<unsigned long long>(__double2ll_rn(value * power(shift(bits)))));
    } else if (isinf(value)) {
      atomicOr(sums + i, value > 0 ? 1ULL : 2ULL);
    }
  }

  __device__ float value(uint32_t i) const {
    const uint32_t bits = largest[i];
    const auto sum = static_cast<long long>(sums[i]);
    if (bits < kInfinity) return float(double(sum) * power(-shift(bits)));
    return bits > kInfinity || sum == 3 ? NAN : sum == 1 ? INFINITY : -INFINITY;
  }

 private:
  // It reads the exponent alone, which is all that bound() keeps up to date.
  __device__ int shift(uint32_t bits) const { return precision + 126 - int(bits >> 23); }
  __device__ static double power(int exponent) { return __hiloint2double((1023 + exponent) << 20, 0); }
};

// Values and index are [outer, picks, inner], and the total is [outer, length, inner]. A line is one index of
// the first two axes. All have fewer than 2^31 elements.
template <class T>
struct Scatter {
  T* total;
  const T* values;
  const int64_t* index;
  uint32_t outer, length;
  Divisor picks, inner;

  __device__ uint32_t width() const { return inner.as_unsigned(); }
  __device__ bool valid(int64_t position) const { return uint64_t(position) < length; }
  int precision() const { return 62 - int(std::bit_width(uint64_t(picks.value()))); }
};

// Few picks: the first pick of each target adds the later ones. The total starts as zeros.
template <class T>
struct AddFewPicks : Scatter<T> {
  static constexpr int kMost = 32;

  __device__ void operator()(int64_t element) const {
    const auto own = uint32_t(element);
    const uint32_t width = this->width();
    const uint32_t line = this->inner.quotient(own);
    const uint32_t slab = this->picks.quotient(line);
    const uint32_t column = own - line * width;
    const uint32_t size = this->picks.as_unsigned() * width;
    const int64_t position = this->index[own];
    if (!this->valid(position)) return;
    float sum = 0;
    for (uint32_t i = slab * size + column; i < (slab + 1) * size; i += width) {
      if (this->index[i] != position) continue;
      if (i < own) return;
      sum += widen(this->values[i]);
    }
    this->total[(slab * this->length + uint32_t(position)) * width + column] = convert<T>(sum);
  }
};

// Few targets: a block keeps those of one outer index in shared memory.
constexpr int kMostSharedTargets = 4096;

template <class T>
__global__ void __launch_bounds__(kBlock)
    scatter_in_block(const __grid_constant__ Scatter<T> s, int precision) {
  extern __shared__ unsigned long long shared_sums[];
  const uint32_t targets = s.length * s.width();
  const uint32_t size = s.picks.as_unsigned() * s.width();
  const FixedSums sums{shared_sums, reinterpret_cast<uint32_t*>(shared_sums + targets), precision};
  const auto for_each_pick = [&](const auto& f) {
    constexpr int K = 4;
    __syncthreads();
    for (uint32_t first = threadIdx.x; first < size; first += K * kBlock) {
      int64_t positions[K];
      T values[K];
#pragma unroll
      for (int k = 0; k < K; ++k) {
        const uint32_t i = blockIdx.x * size + lesser(first + k * kBlock, size - 1);
        positions[k] = s.index[i];
        values[k] = s.values[i];
      }
#pragma unroll
      for (int k = 0; k < K; ++k) {
        const uint32_t i = first + k * kBlock;
        if (i < size && s.valid(positions[k]))
          f((uint32_t(positions[k]) - s.inner.quotient(i)) * s.width() + i, widen(values[k]));
      }
    }
  };
  for (uint32_t i = threadIdx.x; i < targets; i += kBlock) sums.clear(i);
  await_earlier_kernels();
  for_each_pick([&](uint32_t i, float value) { sums.bound(i, value); });
  for_each_pick([&](uint32_t i, float value) { sums.add(i, value); });
  __syncthreads();
  for (uint32_t i = threadIdx.x; i < targets; i += kBlock)
    s.total[blockIdx.x * targets + i] = convert<T>(sums.value(i));
}

// Everything else, in five launches with a team for each line. A line of picks often has one position
// throughout, as in an embedding. Such a line takes a slot at its target line, which adds up its slots
// directly. Only crowded target lines need FixedSums: those with too few slots, and those that another kind
// of line reaches.
template <class T>
struct ScatterLines : Scatter<T> {
  enum Step { kClaim, kAddSlots, kBound, kAdd, kFinish };
  static constexpr uint32_t kSlots = 16;
  static constexpr uint32_t kMixed = 1U << 31;
  static constexpr int K = 4;  // the loads that a thread has under way

  Step step;
  FixedSums sums;
  // Lines narrower than kSlots do without these, and all count as mixed.
  uint32_t* claims;  // for each target line: how many lines came, and the bit kMixed. It starts as zeros.
  uint32_t* slots;   // [target lines, kSlots]
  uint32_t* goals;   // for each line of picks: its target line, or kMixed

  __device__ bool crowded(uint32_t target) const { return claims == nullptr || claims[target] > kSlots; }

  template <class Team>
  __device__ void operator()(int64_t any_line, const Team& team) const {
    const auto line = uint32_t(any_line);
    const uint32_t start = line * this->width();
    if (step == kClaim) return claim(line, team);
    if (step == kBound || step == kAdd) return add_picks(line, team);
    if (!crowded(line)) return step == kAddSlots ? add_slots(line, team) : void();
    for (uint32_t i = start + team.rank; i < start + this->width(); i += team.size) {
      if (step == kAddSlots) sums.clear(i);
      if (step == kFinish) this->total[i] = convert<T>(sums.value(i));
    }
  }

  template <class Team>
  __device__ void claim(uint32_t line, const Team& team) const {
    const int64_t* positions = this->index + line * this->width();
    const uint32_t base = this->picks.quotient(line) * this->length;
    const int64_t first = positions[0];
    int mixed = this->valid(first) ? 0 : 1;
#pragma unroll 4
    for (uint32_t i = team.rank; i < this->width(); i += team.size) mixed |= positions[i] != first ? 1 : 0;
    if (team.reduce(mixed, Greater{}) != 0) {
      for (uint32_t i = team.rank; i < this->width(); i += team.size) {
        const uint32_t target = base + uint32_t(positions[i]);
        if (this->valid(positions[i]) && claims[target] < kMixed) atomicOr(claims + target, kMixed);
      }
      if (team.rank == 0) goals[line] = kMixed;
    } else if (team.rank == 0) {
      const uint32_t target = goals[line] = base + uint32_t(first);
      const uint32_t slot = claims[target] > kSlots ? kSlots : atomicAdd(claims + target, 1);
      if (slot < kSlots) slots[target * kSlots + slot] = line;
    }
  }

  // The slots were taken in any order, and are added in that of their lines.
  template <class Team>
  __device__ void add_slots(uint32_t target, const Team& team) const {
    const uint32_t count = claims[target];
    const uint32_t width = this->width();
    for (uint32_t first = team.rank; first < width; first += K * team.size) {
      float totals[K] = {};
      for (uint32_t done = 0, from = 0; done < count; ++done) {
        uint32_t line = kMixed;
        for (uint32_t slot = 0; slot < count; ++slot) {
          const uint32_t other = slots[target * kSlots + slot];
          if (other >= from) line = lesser(line, other);
        }
        from = line + 1;
#pragma unroll
        for (int k = 0; k < K; ++k)
          totals[k] += widen(this->values[line * width + lesser(first + k * team.size, width - 1)]);
      }
#pragma unroll
      for (int k = 0; k < K; ++k) {
        if (first + k * team.size < width)
          this->total[target * width + first + k * team.size] = convert<T>(totals[k]);
      }
    }
  }

  template <class Team>
  __device__ void add_picks(uint32_t line, const Team& team) const {
    const uint32_t goal = goals != nullptr ? goals[line] : kMixed;
    if (goal != kMixed && !crowded(goal)) return;
    const uint32_t base = this->picks.quotient(line) * this->length;
    const uint32_t width = this->width();
    for (uint32_t first = team.rank; first < width; first += K * team.size) {
      int64_t positions[K];
      T values[K];
#pragma unroll
      for (int k = 0; k < K; ++k) {
        const uint32_t i = line * width + lesser(first + k * team.size, width - 1);
        positions[k] = goal != kMixed ? goal - base : this->index[i];
        values[k] = this->values[i];
      }
#pragma unroll
      for (int k = 0; k < K; ++k) {
        if (first + k * team.size >= width || !this->valid(positions[k])) continue;
        const uint32_t target = (base + uint32_t(positions[k])) * width + first + k * team.size;
        step == kBound ? sums.bound(target, widen(values[k])) : sums.add(target, widen(values[k]));
      }
    }
  }
};

void clear_bytes(void* data, int64_t bytes) {
  check_cuda(cudaMemsetAsync(data, 0, bytes, cuda_stream()), "gather");
}

template <class T>
void scatter_lines(const Scatter<T>& s) {
  using Lines = ScatterLines<T>;
  const int64_t width = s.inner.value();
  const int64_t lines = s.outer * s.picks.value();
  const int64_t target_lines = int64_t{s.outer} * s.length;
  Tensors scratch;
  const auto words = [&](int64_t count) {
    return static_cast<uint32_t*>(
        write_bytes(scratch.emplace_back(empty({count}, {DType::Int32, Device::CUDA}))));
  };
  auto* sums = reinterpret_cast<unsigned long long*>(words(2 * target_lines * width));
  Lines kernel{s,       Lines::kClaim, {sums, words(target_lines * width), s.precision()},
               nullptr, nullptr,       nullptr};
  const auto run = [&](typename Lines::Step step, int64_t count) {
    kernel.step = step;
    launch_teams(count, width < 4 * kBlock * Lines::K ? lesser<int64_t>(width / 2, kBlock) : width, kernel);
  };
  if (width >= Lines::kSlots) {
    kernel.claims = words(target_lines);
    kernel.slots = words(target_lines * Lines::kSlots);
    kernel.goals = words(lines);
    clear_bytes(kernel.claims, target_lines * sizeof(uint32_t));
    run(Lines::kClaim, lines);
  }
  run(Lines::kAddSlots, target_lines);
  run(Lines::kBound, lines);
  run(Lines::kAdd, lines);
  run(Lines::kFinish, target_lines);
}

template <class T>
void scatter(const Scatter<T>& s) {
  static LaunchCounter few_picks("scatter of few picks"), in_block("scatter in a block"),
      by_lines("scatter by lines");
  const int64_t targets = s.length * s.inner.value();
  const int64_t picks = s.picks.value() * s.inner.value();
  if (s.picks.value() <= AddFewPicks<T>::kMost) {
    few_picks.add();
    clear_bytes(s.total, s.outer * targets * sizeof(T));
    CudaExecutor::for_each(s.outer * picks, AddFewPicks<T>{s});
  } else if (targets <= kMostSharedTargets &&
             (int64_t{s.outer} >= card_limits().multiprocessors || picks <= 2 * kMostSharedTargets)) {
    in_block.add();
    launch_kernel(scatter_in_block<T>, Grid(s.outer, int(targets) * 12), s, s.precision());
  } else {
    by_lines.add();
    scatter_lines(s);
  }
}

}  // namespace

template <>
bool ScatterInParallel::run<CudaExecutor>() const {
  const auto fits = [](const Tensor& x) { return x.numel() > 0 && x.numel() <= INT32_MAX; };
  if (values.dtype() == DType::Float64 || !fits(values) || !fits(total)) return false;
  const AxisSplit split = split_at(values, axis);
  with_float_type(values.dtype(), [&]<class T>(T) {
    if constexpr (sizeof(T) < 8) {
      scatter(Scatter<T>{write<T>(total), read<T>(values), read<int64_t>(index), uint32_t(split.outer),
                         uint32_t(total.size(axis)), Divisor(split.length), Divisor(split.inner)});
    }
  });
  return true;
}

}  // namespace ballast::detail
