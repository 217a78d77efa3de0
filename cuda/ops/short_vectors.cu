// Short vectors are held in registers by a team of threads, so each direction is one pass. Backward measures
// the norm again, since beside a short vector even a saved divisor is a noticeable share of the traffic.
#include <ballast/core/ops/normalize.h>
#include <ballast/cuda/executor/launch.cuh>

#include <bit>

namespace ballast::detail {
namespace {

template <class T>
struct ShortVectors {
  const T* x;
  const T* dy;
  T* result;
  int64_t count;
  int length;        // in packs
  int64_t stride;    // from one pack of a vector to the next
  Divisor adjacent;  // how many vectors are interleaved
  int team_shift;
  bool squares, add_eps;
  double eps;
  Reciprocal<float> floor;  // the divisor where eps rules
};

// Gives all 2^shift threads of a team the combination of their values. The whole block calls it.
template <class Combine>
__device__ __forceinline__ float across_team(float value, int shift, Combine combine) {
  for (int distance = 1 << lesser(shift, 5); (distance /= 2) > 0;)
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  if (shift <= 5) return value;
  __shared__ float warps[kBlock / kWarp];
  __syncthreads();
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  const float* own = warps + (threadIdx.x >> shift << (shift - 5));
  value = own[0];
  for (int i = 1; i < 1 << (shift - 5); ++i) value = combine(value, own[i]);
  return value;
}

// A thread holds kHeld packs of each of kVectors vectors.
template <class T, int N, int kHeld, int kVectors, bool kBackward>
__global__ void __launch_bounds__(kBlock) short_vectors_kernel(const __grid_constant__ ShortVectors<T> p) {
  const int team = 1 << p.team_shift;
  const int rank = static_cast<int>(threadIdx.x) & (team - 1);
  const int64_t step = team * p.stride;
  Pack<T, N> x[kVectors][kHeld] = {};
  Pack<T, N> dy[kVectors][kHeld] = {};
  int64_t starts[kVectors];
  int ends[kVectors];
  await_earlier_kernels();
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    const int64_t vector = ((int64_t{blockIdx.x} * kVectors + v) * kBlock + threadIdx.x) >> p.team_shift;
    const auto [outer, within] = N > 1 ? Divisor::Result{vector, 0} : p.adjacent.divide(vector);
    starts[v] = (outer * p.length + rank) * p.stride + within;
    ends[v] = vector < p.count ? p.length - rank : 0;
#pragma unroll
    for (int h = 0; h < kHeld; ++h) {
      if (h * team >= ends[v]) continue;
      x[v][h] = load<N>(p.x + starts[v] + h * step);
      if constexpr (kBackward) dy[v][h] = load<N>(p.dy + starts[v] + h * step);
    }
  }

#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    // A power of two brings the largest value near 1, so that no square overflows or underflows.
    float largest = 0;
#pragma unroll
    for (int i = 0; i < kHeld * N; ++i) largest = fmaxf(largest, fabsf(widen(x[v][i / N].at[i % N])));
    largest = across_team(largest, p.team_shift, [](float a, float b) { return fmaxf(a, b); });
    const float scale = __int_as_float((254 - lesser(253, greater(1, __float_as_int(largest) >> 23))) << 23);
    float total = 0;
    float projection = 0;
#pragma unroll
    for (int i = 0; i < kHeld * N; ++i) {
      const float u = fabsf(widen(x[v][i / N].at[i % N]) * scale);
      total += p.squares ? u * u : u;
      if constexpr (kBackward)
        projection += widen(x[v][i / N].at[i % N]) * scale * widen(dy[v][i / N].at[i % N]);
    }
    total = across_team(total, p.team_shift, Plus{});
    if constexpr (kBackward) projection = across_team(projection, p.team_shift, Plus{});

    const float eps = static_cast<float>(p.eps * scale * (p.add_eps ? scale : 1));
    const float norm = p.squares ? sqrtf(p.add_eps ? total + eps : total) : total;
    const bool floored = norm == 0 || (p.add_eps ? eps > 0x1p100F && total == total : norm < eps);
    const Reciprocal<float> divisor = floored ? p.floor : Reciprocal<float>{scale, 1 / norm};
    projection = floored ? 0 : projection * divisor.second;
#pragma unroll
    for (int h = 0; h < kHeld; ++h) {
      float out[N];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float value = widen(x[v][h].at[i]);
        out[i] = kBackward ? normalize_gradient(widen(dy[v][h].at[i]), value, divisor, projection, p.squares)
                           : divisor.times(value);
      }
      if (h * team < ends[v]) store(p.result + starts[v] + h * step, narrow<T>(out));
    }
  }
}

// Vectors that are interleaved in memory get one thread each, so that a warp's accesses are adjacent.
bool is_short(const Normalization& problem) {
  const ChannelGeometry& g = problem.geometry;
  return problem.x.dtype() != DType::Float64 && (g.outer > 1 ? g.outer <= 16 : g.inner <= 16 * kBlock);
}

template <bool kBackward>
void run_short(const Tensor& result, const Tensor& dy, const Normalization& problem) {
  const ChannelGeometry& g = problem.geometry;
  if (result.numel() == 0) return;
  with_short_float(result.dtype(), [&]<class T>(T) {
    const bool interleaved = g.outer > 1;
    const bool packable = !interleaved && g.inner % kPackSize<T> == 0 &&
                          aligned(read<T>(problem.x), read<T>(dy), read<T>(result));
    with_pack_size<T>(packable, [&](auto pack) {
      constexpr int N = decltype(pack)::value;
      constexpr int kMany = N > 1 ? 4 : 16;
      constexpr int kFew = kMany / 4;
      const auto length = static_cast<unsigned>(g.outer * g.inner / N);
      const bool few = static_cast<int>(length) <= kFew * (interleaved ? 1 : 4);
      const unsigned team = interleaved ? 1 : std::bit_ceil<unsigned>(ceil_div(length, few ? kFew : kMany));
      const ShortVectors<T> p{
          read<T>(problem.x),
          read<T>(dy),
          write<T>(result),
          g.batches * g.channels,
          static_cast<int>(length),
          interleaved ? g.channels : N,
          Divisor(interleaved ? g.channels : 1),
          std::countr_zero(team),
          problem.p == 2,
          problem.add_eps,
          problem.eps,
          Reciprocal<float>::of(problem.add_eps ? std::sqrt(problem.eps) : problem.eps, 0, true)};
      launch_kernel(few ? short_vectors_kernel<T, N, kFew, 4, kBackward>
                        : short_vectors_kernel<T, N, kMany, 1, kBackward>,
                    ceil_div(p.count * team, kBlock * (few ? 4 : 1)), p);
    });
  });
}

}  // namespace

template <>
bool NormalizeShortVectors::run<CudaExecutor>() const {
  if (!is_short(problem)) return false;
  static LaunchCounter launches("short vectors");
  launches.add();
  dy.defined() ? run_short<true>(result, dy, problem) : run_short<false>(result, dy, problem);
  return true;
}

}  // namespace ballast::detail
