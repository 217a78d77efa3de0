#pragma once

// The depthwise kernels; see depthwise_plan.h. A thread walks down a strip of columns with its filter in
// registers. It reads each row once, one step ahead of its use, and adds it to all the output rows that are
// still open.
#include <ballast/cuda/executor/launch.cuh>
#include <ballast/cuda/ops/depthwise_plan.h>

#include <cuda_pipeline_primitives.h>

namespace ballast::detail::depthwise {

// A word is one channel of any type, or two of a half type. The types share a kernel, since the choice is
// made once for a row, where it costs next to nothing.
template <int V>
struct Words {
  static constexpr int kChannels = V;

  // Calls f with a null pointer to an integer of a word's size.
  template <class F>
  static __device__ __forceinline__ void with_size(const DepthwisePlan& p, const F& f) {
    if (V == 1 && p.variant.word == DepthwiseVariant::kHalf) return f(static_cast<uint16_t*>(nullptr));
    f(static_cast<uint32_t*>(nullptr));
  }

  template <class Stored>
  static __device__ __forceinline__ Stored& at(char* address) {
    if constexpr (V == 2) __builtin_assume(__isGlobal(address));  // pairs are never staged
    return *reinterpret_cast<Stored*>(address);
  }

  template <int N>
  static __device__ __forceinline__ void widen(const DepthwisePlan& p, const uint32_t (&words)[N],
                                               float (&values)[N][V]) {
    const bool whole = V == 1 && p.variant.word == DepthwiseVariant::kFloat;
    if (whole || p.bfloat) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        values[i][0] = __uint_as_float(words[i] << (whole ? 0 : 16));
        if constexpr (V == 2) values[i][1] = __uint_as_float(words[i] & 0xffff0000U);
      }
    } else {
#pragma unroll
      for (int i = 0; i < N * V; ++i) {
        const auto bits = static_cast<uint16_t>(words[i / V] >> (i % V * 16));
        values[i / V][i % V] = static_cast<float>(same_bits<Float16>(bits));
      }
    }
  }

  template <int N>
  static __device__ __forceinline__ void round(const DepthwisePlan& p, const float (&values)[N][V],
                                               uint32_t (&words)[N]) {
    using Halves = std::conditional_t<V == 1, uint16_t, uint32_t>;
    if (V == 1 && p.variant.word == DepthwiseVariant::kFloat) {
#pragma unroll
      for (int i = 0; i < N; ++i) words[i] = __float_as_uint(values[i][0]);
    } else if (p.bfloat) {
#pragma unroll
      for (int i = 0; i < N; ++i) words[i] = same_bits<Halves>(narrow<BFloat16>(values[i]));
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) words[i] = same_bits<Halves>(narrow<Float16>(values[i]));
    }
  }
};

// Makes the compiler forget where a value came from. It would otherwise keep each bit of a mask in a register
// of its own, and work out an address from all its terms in every step.
__device__ __forceinline__ unsigned opaque(unsigned value) {
  asm volatile("" : "+r"(value));
  return value;
}

__device__ __forceinline__ char* opaque(char* address) {
  asm volatile("" : "+l"(address));
  return address;
}

struct Range {
  int begin, end;

  __device__ bool has(int i) const { return i >= begin && i < end; }
  // A bit for each of the 30 numbers from `first` on.
  __device__ unsigned bits_from(int first) const {
    const auto below = [&](int limit) { return (1U << lesser(greater(limit - first, 0), 30)) - 1; };
    return below(end) & ~below(begin);
  }
};

// The points of a phase that are within the tensor, and from `begin` up to `end`.
__device__ __forceinline__ Range points_within(const Lattice& lattice, int phase, int begin, int end) {
  return {greater(begin, lattice.points_before(phase, 0)),
          lesser(end, lattice.points_before(phase, lattice.size))};
}

// A thread's part of one operand.
struct Strip {
  Range rows;
  unsigned columns;  // a bit for each that exists
  int offset;        // of its first column, in row 0 of its lattice and plane 0 of its group
  int row_step, column_step;

  __device__ Strip(const DepthwiseOperand& operand, int row_phase, Range wanted_rows, int column_phase,
                   Range wanted_columns)
      : rows(points_within(operand.rows, row_phase, wanted_rows.begin, wanted_rows.end)),
        columns(points_within(operand.columns, column_phase, wanted_columns.begin, wanted_columns.end)
                    .bits_from(wanted_columns.begin)),
        offset(operand.rows.position(row_phase, 0) * operand.rows.stride +
               operand.columns.position(column_phase, wanted_columns.begin) * operand.columns.stride),
        row_step(operand.rows.step.as_int() * operand.rows.stride),
        column_step(operand.columns.step.as_int() * operand.columns.stride) {}
};

// Leaves the words of missing columns as they are, which is zero.
template <class W, int N>
__device__ __forceinline__ void read_row(const DepthwisePlan& p, char* row, const Strip& strip,
                                         uint32_t (&words)[N]) {
  W::with_size(p, [&]<class Stored>(Stored*) {
    const unsigned columns = opaque(strip.columns);
#pragma unroll
    for (int i = 0; i < N; ++i, row += strip.column_step) {
      if (columns >> i & 1) words[i] = W::template at<Stored>(row);
    }
  });
}

template <class W, int N>
__device__ __forceinline__ void write_row(const DepthwisePlan& p, char* row, const Strip& strip,
                                          float (&values)[N][W::kChannels]) {
  uint32_t words[N] = {};
  if (p.adds) {
    float before[N][W::kChannels];
    read_row<W>(p, opaque(row), strip, words);
    W::widen(p, words, before);
#pragma unroll
    for (int i = 0; i < N * W::kChannels; ++i)
      values[i / W::kChannels][i % W::kChannels] += before[i / W::kChannels][i % W::kChannels];
  }
  W::round(p, values, words);
  W::with_size(p, [&]<class Stored>(Stored*) {
    const unsigned columns = opaque(strip.columns);
#pragma unroll
    for (int i = 0; i < N; ++i, row += strip.column_step) {
      if (columns >> i & 1) W::template at<Stored>(row) = static_cast<Stored>(words[i]);
    }
  });
}

// Asks L2 for a later row of the strip, or past its end for a row of the thread's next image. Eight adjacent
// threads share a sector, so each asks for another column.
__device__ __forceinline__ void prefetch_row(const DepthwisePlan& p, char* row, int index,
                                             const Strip& strip) {
  constexpr int kAhead = 2;
  const bool wraps = index + kAhead >= strip.rows.end;
  row += (kAhead - (wraps ? strip.rows.end - strip.rows.begin : 0)) * strip.row_step +
         static_cast<int>(threadIdx.x % 8) * strip.column_step;
  if (wraps) row += p.in.image_stride * p.workers;
  // An address that is not mapped causes no fault, but misses the TLB every time.
  if (static_cast<uint64_t>(row - p.in.data) < static_cast<uint64_t>(p.in.image_stride * p.images))
    asm volatile("prefetch.global.L2 [%0];" ::"l"(row));
}

// A run of global memory and its place in shared memory, which has the same remainder by 16.
struct Staged {
  char* global;
  char* shared;
  int bytes;
  int gap;  // after each plane

  __device__ Staged(char* from, int count, char* room, int plane_gap = 0)
      : global(from),
        shared(room + reinterpret_cast<uintptr_t>(from) % 16),
        bytes(count),
        gap(shared == room ? plane_gap : 0) {}

  // By the whole block. A copy inwards is complete after wait_for_copies().
  template <bool kInwards>
  __device__ __forceinline__ void copy(const Divisor& plane_packs = {}) const {
    const int head = lesser(static_cast<int>(-reinterpret_cast<uintptr_t>(global) % 16), bytes);
    const int packs = (bytes - head) / 16;
    const auto thread = static_cast<int>(threadIdx.x);
#pragma unroll 1
    for (int i = thread; i < packs; i += kDepthwiseBlock) {
      char* far = global + head + i * 16;
      char* near = shared + head + i * 16 + plane_packs.quotient(i) * gap;
      if constexpr (kInwards) __pipeline_memcpy_async(near, far, 16);
      if constexpr (!kInwards) __stwb(reinterpret_cast<uint4*>(far), *reinterpret_cast<const uint4*>(near));
    }
    const int loose = thread < head ? thread : thread + packs * 16;
    if (loose < bytes) (kInwards ? shared : global)[loose] = (kInwards ? global : shared)[loose];
  }
};

__device__ __forceinline__ void wait_for_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

template <int V, int kWidth, int kDown, int kUp, bool kSums>
struct Walker {
  using W = Words<V>;
  static constexpr auto kWord = V == 2 ? DepthwiseVariant::kHalfPair : DepthwiseVariant::kFloat;
  static constexpr DepthwiseVariant kVariant{kWord, kWidth, kDown, kUp, kSums};
  static constexpr int kLag = kVariant.lag();
  static constexpr int kOutputs = kVariant.strip();
  static constexpr int kInputs = ((kOutputs - 1) * kDown + kWidth - 1) / kUp + 1;
  static constexpr int kOpenRows = (kLag + 1) * kUp;
  // These steps are the shortest, and gain up to 15% on an H100. The others lose.
  static constexpr bool kPrefetches = V == 2 && kWidth == 3 && kDown == 1 && kUp == 1 && !kSums;

  float filter[kWidth][kWidth][V] = {};  // or its gradient

  // Through shared memory, since the filters of adjacent threads are far apart.
  __device__ __forceinline__ void load_filter(const DepthwisePlan& p, char* shared, int first_word, int words,
                                              int own) {
    const int bytes = p.taps * p.variant.bytes();
    const Staged run(const_cast<char*>(p.filters) + int64_t{first_word} * bytes, words * bytes, shared);
    run.copy<true>();
    wait_for_copies();
    const bool whole = V == 1 && p.variant.word == DepthwiseVariant::kFloat;
    const int halves = whole ? 2 : 1;      // of a tap
    const int other = whole ? 1 : p.taps;  // the second half of a word
    const uint16_t* from = reinterpret_cast<const uint16_t*>(run.shared + own * bytes) + p.first_tap * halves;
    uint32_t taps[kWidth][kWidth] = {};
#pragma unroll
    for (int i = 0; i < kWidth * kWidth; ++i) {
      if ((p.filter_rows >> (i / kWidth) & 1) == 0) continue;
      const uint16_t* tap = from + (i / kWidth * p.row_tap_step + i % kWidth * p.column_tap_step) * halves;
      taps[i / kWidth][i % kWidth] = *tap | (V == 2 || whole ? uint32_t{tap[other]} << 16 : 0);
    }
#pragma unroll
    for (int r = 0; r < kWidth; ++r) W::widen(p, taps[r], filter[r]);
    __syncthreads();
  }

  // All products of an input row with one row of the filter, or with one row of dy. The columns that dy lacks
  // hold 0, but that would make NaN of an infinity.
  __device__ __forceinline__ void multiply(int r, const float (&in)[kInputs][V], float (&out)[kOutputs][V],
                                           unsigned out_columns) {
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
#pragma unroll
      for (int o = 0; o < kOutputs; ++o) {
        const int s = i * kUp - o * kDown;
        if (s < 0 || s >= kWidth || (kSums && o > 0 && (out_columns >> o & 1) == 0)) continue;
#pragma unroll
        for (int v = 0; v < V; ++v) {
          if constexpr (kSums) filter[r][s][v] = fmaf(in[i][v], out[o][v], filter[r][s][v]);
          if constexpr (!kSums) out[o][v] = fmaf(in[i][v], filter[r][s][v], out[o][v]);
        }
      }
    }
  }

  // Step t takes kDown input rows from t * kDown on, and completes kUp output rows from (t - kLag) * kUp on.
  __device__ __forceinline__ void walk(const DepthwisePlan& p, char* from, const Strip& in, char* to,
                                       const Strip& out) {
    int t = out.rows.begin / kUp;
    int last = (out.rows.end - 1) / kUp + kLag;
    if constexpr (kSums) last = lesser(last, (in.rows.end - 1) / kDown);
    if constexpr (!kSums) t = lesser(greater(t, in.rows.begin / kDown), t + kLag);
    from = opaque(from + (in.offset + t * kDown * in.row_step));
    to = opaque(to + (out.offset + (kSums ? t : (t - kLag) * kUp) * out.row_step));

    uint32_t next[kDown][kInputs] = {};
    uint32_t next_dy[kOutputs] = {};
    const auto fetch = [&](int step) {
#pragma unroll
      for (int j = 0; j < kDown; ++j, from += in.row_step) {
        if (!in.rows.has(step * kDown + j)) continue;
        read_row<W>(p, from, in, next[j]);
        if constexpr (kPrefetches) prefetch_row(p, from, step, in);
      }
      if constexpr (kSums) {
        if (step < out.rows.end) read_row<W>(p, to, out, next_dy);
        to += out.row_step;
      }
    };
    fetch(t);

    float open[kOpenRows][kOutputs][V] = {};  // or the rows of dy that the step meets
    unsigned wanted = out.rows.bits_from((t - kLag - 1) * kUp) & ((1U << kOpenRows) - 1);  // a bit for each
#pragma unroll 1
    for (; t <= last; ++t) {
      float rows[kDown][kInputs][V];
      float dy[kOutputs][V];
#pragma unroll
      for (int j = 0; j < kDown; ++j) W::widen(p, next[j], rows[j]);
      if constexpr (kSums) W::widen(p, next_dy, dy);
      fetch(t + 1);
      wanted >>= kUp;
#pragma unroll
      for (int m = 0; m < kUp; ++m) wanted |= out.rows.has(t * kUp + m) ? 1U << (kLag * kUp + m) : 0;
      unsigned meets[kDown];  // the open rows that each input row has a product with
#pragma unroll
      for (int j = 0; j < kDown; ++j) meets[j] = opaque(in.rows.has(t * kDown + j) ? wanted & p.reach[j] : 0);

#pragma unroll
      for (int m = 0; m < kOpenRows; ++m) {
        float(&row)[kOutputs][V] = open[m];
#pragma unroll
        for (int i = 0; i < kOutputs * V; ++i)
          row[i / V][i % V] = m + kUp < kOpenRows ? open[(m + kUp) % kOpenRows][i / V][i % V]
                              : kSums             ? dy[i / V][i % V]
                                                  : 0;
#pragma unroll
        for (int j = 0; j < kDown; ++j) {
          const int r = DepthwiseVariant{kWord, kWidth, kDown, kUp}.filter_row(j, m);
          if (r >= 0 && r < kWidth && (meets[j] >> m & 1) != 0) {
            multiply(r, rows[j], row, out.columns);
          } else if (!kSums && j == 0 && r >= 0 && m + kUp < kOpenRows) {
            // The row moves up a register for nothing if both branches compute it.
#pragma unroll
            for (int i = 0; i < kOutputs * V; ++i) row[i / V][i % V] += 0.0F;
          }
        }
        if (!kSums && m < kUp) {
          if (wanted >> m & 1) write_row<W>(p, to, out, row);
          to += out.row_step;
        }
      }
    }
  }

  // Adds up the threads of each channel in a fixed order. `first_own` is thread 0's word within the group.
  __device__ __forceinline__ void write_sums(const DepthwisePlan& p, float* shared, int64_t chunk,
                                             int first_word, int words, int first_own) {
    const auto group = p.group.as_int();
    float* sums = p.partial_sums + (chunk * p.taps * p.words + first_word) * V;
#pragma unroll
    for (int r = 0; r < kWidth; ++r) {
      if ((p.filter_rows >> r & 1) == 0) break;
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kWidth * V; ++i)
        shared[(i / V * kDepthwiseBlock + threadIdx.x) * V + i % V] = filter[r][i / V][i % V];
      __syncthreads();
#pragma unroll 1
      for (unsigned i = threadIdx.x; i < kWidth * V * static_cast<unsigned>(group); i += kDepthwiseBlock) {
        unsigned s = i / V;
        const int word = take_digit(s, p.group);
        float sum = 0;
#pragma unroll 1
        for (int thread = word - first_own + (word < first_own ? group : 0); thread < kDepthwiseBlock;
             thread += group)
          sum += shared[(s * kDepthwiseBlock + thread) * V + i % V];
        const int64_t tap = r * p.row_tap_step + s * p.column_tap_step;
        if (word < words) sums[(tap * p.words + word) * V + i % V] = sum;
      }
    }
  }
};

// Some rows of one plane, or all of a group's planes.
struct Tile {
  int offset, bytes;

  __device__ Tile(const DepthwisePlan& p, const DepthwiseOperand& operand, int planes, Range points)
      : offset(0), bytes(planes * operand.word_stride) {
    if (p.tiles.value() == 1) return;
    const Lattice& rows = operand.rows;
    const int last_phase = p.row_phases.as_int() - 1;
    offset = lesser(greater(rows.position(0, points.begin), 0), rows.size) * rows.stride;
    bytes =
        greater(lesser(rows.position(last_phase, points.end - 1) + 1, rows.size) * rows.stride - offset, 0);
  }
};

// The most blocks on a multiprocessor with which a thread's loop still has all its values in registers.
constexpr int resident_blocks(int channels, int width, bool sums) {
  if (width <= 3) return sums && channels == 2 ? 3 : 4;
  return (width == 5 && !sums ? 5 : 4) - channels;
}

template <int V, int kWidth, int kDown, int kUp, bool kSums>
__global__ void __launch_bounds__(kDepthwiseBlock, resident_blocks(V, kWidth, kSums))
    kernel(const __grid_constant__ DepthwisePlan p) {
  using Own = Walker<V, kWidth, kDown, kUp, kSums>;
  extern __shared__ uint4 depthwise_shared[];
  char* shared = reinterpret_cast<char*>(depthwise_shared);
  const bool staged = V == 1 && p.staged;

  unsigned chunk = blockIdx.x;
  const int first_word = take_digit(chunk, p.groups) * p.group.as_int();
  const int words = lesser(p.group.as_int(), p.words - first_word);
  unsigned first_thread = staged ? 0 : chunk * kDepthwiseBlock;
  unsigned index = first_thread + threadIdx.x;
  const int own = take_digit(index, p.group);
  const int column_phase = take_digit(index, p.column_phases);
  const int column = take_digit(index, p.strips) * Own::kOutputs;
  const int row_phase = take_digit(index, p.row_phases);
  const int band = take_digit(index, p.bands);
  const bool idle = own >= words || (staged ? index > 0 : index >= static_cast<unsigned>(p.workers));
  unsigned worker = staged ? chunk : index;
  const int tile_steps = p.bands.as_int() * p.band_steps;
  const int tile_step = take_digit(worker, p.tiles) * tile_steps;
  const int step = tile_step + band * p.band_steps;

  // The inputs that some outputs need.
  const auto inputs_of = [](int begin, int end) {
    return Range{begin * kDown / kUp, ((end - 1) * kDown + kWidth - 1) / kUp + 1};
  };
  const Strip out(p.out, row_phase, {step * kUp, (step + p.band_steps) * kUp}, column_phase,
                  {column, column + Own::kOutputs});
  const Strip in(p.in, row_phase, inputs_of(step * kUp, out.rows.end), column_phase,
                 inputs_of(column, column + 32 - __clz(static_cast<int>(out.columns))));
  const bool busy = !idle && out.columns != 0 && out.rows.begin < out.rows.end;

  Own walker;
  await_earlier_kernels();
  if constexpr (!kSums) walker.load_filter(p, shared, first_word, words, idle ? 0 : own);
#pragma unroll 1
  for (auto image = static_cast<int>(worker); image < p.images; image += p.workers) {
    char* from = p.in.data + image * p.in.image_stride + first_word * p.in.word_stride;
    char* to = p.out.data + image * p.out.image_stride + first_word * p.out.word_stride;
    const Range tile_rows{tile_step * kUp, (tile_step + tile_steps) * kUp};
    const Tile out_tile(p, p.out, words, tile_rows);
    const Staged out_run(to + out_tile.offset, out_tile.bytes, shared + p.out.shared_offset, p.out.plane_gap);
    if (staged) {
      const Tile in_tile(p, p.in, words, inputs_of(tile_rows.begin, tile_rows.end));
      const Staged in_run(from + in_tile.offset, in_tile.bytes, shared, p.in.plane_gap);
      in_run.copy<true>(p.in.plane_packs);
      if (kSums || p.adds) out_run.copy<true>(p.out.plane_packs);
      wait_for_copies();
      from = in_run.shared + (own * in_run.gap - in_tile.offset);
      to = out_run.shared + (own * out_run.gap - out_tile.offset);
    }
    if (busy) walker.walk(p, from + own * p.in.word_stride, in, to + own * p.out.word_stride, out);
    if (staged) {
      __syncthreads();
      if constexpr (!kSums) out_run.copy<false>(p.out.plane_packs);
      if (!kSums && p.adds) __syncthreads();
    }
  }
  if constexpr (kSums)
    walker.write_sums(p, reinterpret_cast<float*>(shared), chunk, first_word, words,
                      take_digit(first_thread, p.group));
}

template <int V, int kWidth>
const void* kernel_of_word(const DepthwiseVariant& variant) {
  const bool down = variant.down == 2;
  return reinterpret_cast<const void*>(
      variant.sums_weights ? (down ? kernel<V, kWidth, 2, 1, true> : kernel<V, kWidth, 1, 1, true>)
      : down               ? kernel<V, kWidth, 2, 1, false>
      : variant.up == 2    ? kernel<V, kWidth, 1, 2, false>
                           : kernel<V, kWidth, 1, 1, false>);
}

}  // namespace ballast::detail::depthwise

template <int kWidth>
const void* ballast::detail::depthwise_kernel(const DepthwiseVariant& variant) {
  return variant.channels() == 2 ? depthwise::kernel_of_word<2, kWidth>(variant)
                                 : depthwise::kernel_of_word<1, kWidth>(variant);
}
