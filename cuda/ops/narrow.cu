// Convolutions of 8 to 32 channels, for which cuDNN's tiles are too deep. A block copies the input of a tile
// to shared memory once, and the tensor cores read every tap from there.
//
// A tile is 64 windows of 2x2 output pixels, in a strip of the image. A thread ends up with whole windows, so
// it can pool them. In shared memory the even columns come before the odd ones, which puts the same pixel of
// adjacent windows side by side.
#include <ballast/core/kernels/words.h>
#include <ballast/core/runtime/launch_count.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/cuda/ops/narrow.h>
#include <ballast/cuda/ops/panel.cuh>
#include <ballast/cuda/ops/parts.h>

#include <algorithm>
#include <bit>

namespace ballast::detail {
namespace {

constexpr int kWindows = 64;
constexpr int kWidestStrip = 16;  // windows
constexpr int kMostFilters = 64;
constexpr int kMostChunks = 36;  // a chunk is eight channels of one tap
constexpr int kChunksInWarp = 4;
constexpr unsigned kBeyond = 1 << 20;  // an offset that leads to zeros

// For the input's gradient, `in` is dy and `out` is dx. Places in tensors are counted in packs, so they fit
// 32 bits, and those in shared memory in bytes.
struct Narrow {
  const uint4* in;
  const uint4* w;
  uint4* out;
  uint2* positions;
  float* partial_sums;
  bool pools, adds;
  unsigned height, width, out_height, out_width;
  unsigned windows_down, windows_across;
  unsigned padding_down, padding_across;
  unsigned reach_down;  // input rows, beyond the output's
  Divisor packs, row_packs, strip, tiles_in_strip, strips, out_packs, filter_packs;
  unsigned pixel_pitch, odd_columns, row_pitch, input_bytes;
  unsigned filter_rows, filter_pitch, filter_bytes, gradient_pitch;
  unsigned chunks, tiles;
  unsigned zeros;  // the last pack of shared memory, which stands for all addresses beyond it
  // Of each chunk: in the input, from a window's left and right pixel, and in the filters.
  unsigned offsets[3][kMostChunks];
};

struct NarrowTile {
  const Narrow& p;
  unsigned image, first_window, first_row, first_column;  // the last two count windows

  __device__ NarrowTile(const Narrow& plan, unsigned index) : p(plan) {
    const unsigned strip = p.tiles_in_strip.quotient(index);
    image = p.strips.quotient(strip);
    first_window = (index - strip * p.tiles_in_strip.as_unsigned()) * kWindows;
    first_row = p.strip.quotient(first_window);
    first_column = (strip - image * p.strips.as_unsigned()) * p.strip.as_unsigned();
  }

  // How many of its windows lie within the strip's rows.
  __device__ unsigned windows() const {
    return lesser<unsigned>(p.windows_down * p.strip.as_unsigned() - first_window, kWindows);
  }

  struct Window {
    unsigned offset;   // in the input
    unsigned first;    // in `out`, which has one pixel for each window if it is pooled
    unsigned present;  // a bit for each of its four places
  };

  __device__ __forceinline__ Window window(unsigned i) const {
    const unsigned row = p.strip.quotient(first_window + i),
                   across = first_window + i - row * p.strip.as_unsigned();
    const unsigned column = first_column + across, side = p.pools ? 1 : 2;
    const bool below = p.pools || 2 * row + 1 < p.out_height,
               beside = p.pools || 2 * column + 1 < p.out_width;
    return {2 * (row - first_row) * p.row_pitch + across * p.pixel_pitch,
            ((image * p.out_height + row * side) * p.out_width + column * side) * p.out_packs.as_unsigned(),
            row < p.windows_down && column < p.windows_across ? (below ? 15U : 3U) & (beside ? 15U : 5U) : 0};
  }
  __device__ unsigned to_place(int place) const {
    return (place / 2 * p.out_width + place % 2) * p.out_packs.as_unsigned();
  }

  // A thread keeps to one pack of a row.
  __device__ __forceinline__ void fetch(uint32_t input) const {
    const unsigned rows_at_once = p.row_packs.quotient(blockDim.x);
    unsigned down = p.row_packs.quotient(threadIdx.x);
    if (down >= rows_at_once) return;
    const unsigned in_row = threadIdx.x - down * p.row_packs.as_unsigned();
    const unsigned across = p.packs.quotient(in_row), pack = in_row - across * p.packs.as_unsigned();
    const unsigned column = 2 * first_column - p.padding_across + across,
                   top = 2 * first_row - p.padding_down;
    const unsigned height = column < p.width ? p.height : 0, line = p.width * p.packs.as_unsigned();
    const unsigned rows = 2 * (p.strip.quotient(first_window + windows() - 1) - first_row + 1) + p.reach_down;
    const unsigned origin = (image * p.height + top) * line + column * p.packs.as_unsigned() + pack;
    input += across % 2 * p.odd_columns + across / 2 * p.pixel_pitch + pack * 16;
#pragma unroll 2
    for (; down < rows; down += rows_at_once)
      copy_pack(input + down * p.row_pitch, p.in + (origin + down * line), top + down < height);
  }
};

// A thread has a word of each of two packs, and trades with its neighbour for two words of one.
__device__ __forceinline__ uint2 traded(uint32_t of_first, uint32_t of_second) {
  const bool odd = lane_index() % 2 != 0;
  const uint32_t theirs = __shfl_xor_sync(~0U, odd ? of_first : of_second, 1);
  return {odd ? theirs : of_first, odd ? of_second : theirs};
}

// The first of equal values wins, and the last NaN. Returns the places, one in each half.
template <class T>
__device__ __forceinline__ uint32_t pool_pair(const uint32_t (&values)[4], uint32_t& best) {
  uint32_t places = 0;
  best = values[0];
#pragma unroll
  for (uint32_t place = 1; place < 4; ++place) {
    const uint32_t wins = pair_above<T>(values[place], best) | pair_differs<T>(values[place], values[place]);
    best = (values[place] & wins) | (best & ~wins);
    places = (place * 0x10001U & wins) | (places & ~wins);
  }
  return places;
}

// `sums` are those of two packs of filters, of which `pack` is the thread's own, for the upper and lower
// pixels.
template <class T>
__device__ __forceinline__ void write_window(const NarrowTile& tile, const NarrowTile::Window& window,
                                             unsigned pack, const float (&sums)[2][2][4]) {
  const Narrow& p = tile.p;
  const unsigned present = pack < p.out_packs.as_unsigned() ? window.present : 0, half = lane_index() / 2 % 2;
  // Adding -0 changes nothing, so it costs nothing.
  const auto rounded = [&](int place, int which, float first = -0.0F, float second = -0.0F) {
    const float* pair = &sums[place / 2][which][place % 2 * 2];
    return rounded_pair<T>(pair[0] + first, pair[1] + second);
  };
  if (p.pools) {
    uint32_t best[2], places[2];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      places[i] = pool_pair<T>({rounded(0, i), rounded(1, i), rounded(2, i), rounded(3, i)}, best[i]);
    const uint2 values = traded(best[0], best[1]), where = traded(places[0], places[1]);
    if (present == 0) return;
    reinterpret_cast<uint2*>(p.out + (window.first + pack))[half] = values;
    if (p.positions != nullptr)
      reinterpret_cast<uint32_t*>(p.positions + (window.first + pack))[half] =
          __byte_perm(where.x, where.y, 0x6420);
    return;
  }
#pragma unroll
  for (int place = 0; place < 4; ++place) {
    auto* to = reinterpret_cast<uint2*>(p.out + (window.first + tile.to_place(place) + pack)) + half;
    const bool wanted = (present >> place & 1) != 0;
    float before[4] = {};
    if (p.adds) {
      const uint2 words = wanted ? *to : uint2{};
      widen_pack(same_bits<Pack<T, 4>>(traded(words.x, words.y)), before);  // the trade is its own reverse
    }
    const uint2 values =
        traded(rounded(place, 0, before[0], before[1]), rounded(place, 1, before[2], before[3]));
    if (wanted) *to = values;
  }
}

// A warp takes eight windows: their upper pixels are the rows of one product, and their lower ones of
// another. It has kGroups of 16 filters.
template <class T, int kGroups, bool kReversed>
__global__ void __launch_bounds__(kBlock, 2) narrow_kernel(const __grid_constant__ Narrow p) {
  const uint32_t offsets = dynamic_shared(), zeros = offsets + p.zeros;
  const uint32_t filters = offsets + sizeof(p.offsets);
  const uint32_t inputs = filters + p.filter_bytes;
  const unsigned lane = lane_index();
  if (threadIdx.x == 0) store_shared(zeros, uint4{});
  if (threadIdx.x < 3 * kMostChunks)
    store_shared(offsets + threadIdx.x * 4, p.offsets[threadIdx.x / kMostChunks][threadIdx.x % kMostChunks]);
  await_earlier_kernels();
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < p.filter_rows * p.filter_packs.as_unsigned(); i += kBlock) {
    const unsigned row = p.filter_packs.quotient(i);
    copy_pack(filters + row * p.filter_pitch + (i - row * p.filter_packs.as_unsigned()) * 16, p.w + i);
  }
  const uint32_t own_filters =
      filters + lane % 8 * p.filter_pitch + lane / 16 * (kReversed ? 16 : 8 * p.filter_pitch);
  const uint32_t filter_step = kReversed ? 32 : 16 * p.filter_pitch;
  const uint32_t input_offsets = offsets + (lane / 8 % 2 * kMostChunks + lane / 16) * 4;
  const uint32_t filter_offsets = offsets + (2 * kMostChunks + lane / 8 % 2) * 4;

  uint32_t input = inputs + p.input_bytes;
  for (unsigned next = blockIdx.x; next < p.tiles + gridDim.x; next += gridDim.x) {
    const bool begun = next != blockIdx.x;
    if (begun) await_copies_but<0>(), __syncthreads();
    const uint32_t ready = input;
    input = input == inputs ? inputs + p.input_bytes : inputs;
    if (next < p.tiles) NarrowTile(p, next).fetch(input);
    commit_copies();
    const NarrowTile tile(p, begun ? next - gridDim.x : 0);
    if (!begun || warp_index() * 8 >= tile.windows()) continue;
    const NarrowTile::Window read = tile.window(warp_index() * 8 + lane % 8);
    const uint32_t pixels = ready + (read.present != 0 ? read.offset : kBeyond);

    float sums[kGroups][2][2][4] = {};
#pragma unroll 2
    for (unsigned chunk = 0; chunk < p.chunks; chunk += 2) {
      const uint32_t upper = pixels + load_shared<uint32_t>(input_offsets + chunk * 4);
      const uint32_t first = own_filters + load_shared<uint32_t>(filter_offsets + chunk * 4);
      uint32_t left[2][4];
#pragma unroll
      for (int down = 0; down < 2; ++down)
        load_matrices<false>(left[down], lesser(upper + down * p.row_pitch, zeros));
#pragma unroll
      for (int j = 0; j < kGroups; ++j) {
        uint32_t right[4];
        load_matrices<kReversed>(right, lesser(first + j * filter_step, zeros));
#pragma unroll
        for (int i = 0; i < 4; ++i)
          multiply_add<T>(sums[j][i / 2][i % 2], left[i / 2], right[i % 2 * 2], right[i % 2 * 2 + 1]);
      }
    }
    const NarrowTile::Window own = tile.window(warp_index() * 8 + lane / 4);
#pragma unroll
    for (int j = 0; j < kGroups; ++j) write_window<T>(tile, own, 2 * j + lane % 2, sums[j]);
  }
}

// Puts dy into shared memory as [place in the window, window, filter], and each of those pixels' offsets in
// the input.
__device__ __forceinline__ void fetch_gradients(const NarrowTile& tile, uint32_t gradients, uint32_t pixels) {
  const Narrow& p = tile.p;
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < kWindows * p.out_packs.as_unsigned(); i += blockDim.x) {
    const unsigned number = p.out_packs.quotient(i), pack = i - number * p.out_packs.as_unsigned();
    const NarrowTile::Window window = tile.window(number);
    const uint32_t to = gradients + number * p.gradient_pitch + pack * 16;
    const auto offset = [&](int place) {
      return (window.present >> place & 1) != 0 ? window.offset + place / 2 * p.row_pitch : kBeyond;
    };
    if (pack == 0) store_shared(pixels + number * 16, uint4{offset(0), offset(1), offset(2), offset(3)});
    if (!p.pools) {
#pragma unroll
      for (int place = 0; place < 4; ++place) {
        copy_pack(to + place * kWindows * p.gradient_pitch,
                  p.out + (window.first + tile.to_place(place) + pack), (window.present >> place & 1) != 0);
      }
      continue;
    }
    uint4 pooled{};
    uint2 places{};
    if (window.present != 0) pooled = p.out[window.first + pack], places = p.positions[window.first + pack];
    const auto with_bit = [&](int bit) {
      const uint32_t low = places.x << (7 - bit), high = places.y << (7 - bit);
      return Pack<uint32_t, 4>{{spread_top_bits<false>(low), spread_top_bits<true>(low),
                                spread_top_bits<false>(high), spread_top_bits<true>(high)}};
    };
    const auto right = with_bit(0), lower = with_bit(1);
#pragma unroll
    for (int place = 0; place < 4; ++place) {
      auto words = same_bits<Pack<uint32_t, 4>>(pooled);
#pragma unroll
      for (int j = 0; j < 4; ++j)
        words.at[j] &=
            (place % 2 == 1 ? right.at[j] : ~right.at[j]) & (place / 2 == 1 ? lower.at[j] : ~lower.at[j]);
      store_shared(to + place * kWindows * p.gradient_pitch, words);
    }
  }
}

// Each warp sums a few chunks for all filters, over the upper or lower pixels of eight windows at a time.
template <class T, int kGroups>
__global__ void __launch_bounds__(kMostChunks / kChunksInWarp * kWarp, 2)
    narrow_weight_kernel(const __grid_constant__ Narrow p) {
  const uint32_t pixels = dynamic_shared(), zeros = pixels + p.zeros;
  const uint32_t gradients = pixels + kWindows * 16;
  const uint32_t input = gradients + 4 * kWindows * p.gradient_pitch;
  const unsigned lane = lane_index(), first_chunk = warp_index() * kChunksInWarp, across = lane / 8 % 2;
  const uint32_t taps[2] = {input + p.offsets[across][first_chunk + lane / 16],
                            input + p.offsets[across][first_chunk + 2 + lane / 16]};
  if (threadIdx.x == 0) store_shared(zeros, uint4{});
  float sums[kGroups][kChunksInWarp][4] = {};
  await_earlier_kernels();
  for (unsigned index = blockIdx.x; index < p.tiles; index += gridDim.x) {
    const NarrowTile tile(p, index);
    __syncthreads();
    tile.fetch(input);
    fetch_gradients(tile, gradients, pixels);
    commit_copies();
    await_copies_but<0>();
    __syncthreads();
    uint32_t own_pixels = pixels + lane % 8 * 16 + across * 4;
    uint32_t own_gradients = gradients + (lane / 16 * kWindows + lane % 8) * p.gradient_pitch + across * 16;
#pragma unroll 1
    for (int left_over = first_chunk < p.chunks ? tile.windows() : 0; left_over > 0; left_over -= 8) {
#pragma unroll
      for (int down = 0; down < 2; ++down) {
        const auto pixel = load_shared<uint32_t>(own_pixels + down * 8);
        uint32_t right[2][4];
#pragma unroll
        for (int j = 0; j < 2; ++j) load_matrices<true>(right[j], lesser(pixel + taps[j], zeros));
#pragma unroll
        for (int i = 0; i < kGroups; ++i) {
          uint32_t left[4];
          load_matrices<true>(left, own_gradients + down * 2 * kWindows * p.gradient_pitch + i * 32);
#pragma unroll
          for (int j = 0; j < kChunksInWarp; ++j)
            multiply_add<T>(sums[i][j], left, right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]);
        }
      }
      own_pixels += 8 * 16;
      own_gradients += 8 * p.gradient_pitch;
    }
  }
  const unsigned filters = p.out_packs.as_unsigned() * 8;
  auto* own = reinterpret_cast<float2*>(p.partial_sums) +
              ((blockIdx.x * filters + lane / 4) * p.chunks + first_chunk) * 4 + lane % 4;
#pragma unroll
  for (unsigned i = 0; i < 2 * kGroups; ++i, own += 8 * p.chunks * 4) {
#pragma unroll
    for (unsigned j = 0; j < kChunksInWarp; ++j) {
      if (i * 8 < filters && first_chunk + j < p.chunks)
        own[j * 4] = {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
    }
  }
}

template <class T, int kGroups>
auto narrow_kernel_for(ConvolutionPass pass) {
  if (pass == ConvolutionPass::WeightGradient) return narrow_weight_kernel<T, kGroups>;
  return pass == ConvolutionPass::Output ? narrow_kernel<T, kGroups, false> : narrow_kernel<T, kGroups, true>;
}

// All but the addresses.
Narrow narrow_plan(ConvolutionPass pass, const Convolution& problem) {
  Narrow p{};
  const bool reversed = pass == ConvolutionPass::InputGradient;
  p.pools = problem.pools;
  p.adds = problem.adds;
  const Tensor& in = reversed ? problem.y : problem.x;
  const Tensor& out = reversed ? problem.x : problem.y;
  const auto size = [](const Tensor& x, int axis) { return static_cast<unsigned>(x.size(axis)); };
  const unsigned rows = size(problem.w, 2), columns = size(problem.w, 3), packs = size(in, 1) / 8,
                 out_packs = size(out, 1) / 8;
  const auto down = static_cast<unsigned>(problem.dilation.height),
             across = static_cast<unsigned>(problem.dilation.width);
  const unsigned reach_across = (columns - 1) * across;
  p.reach_down = (rows - 1) * down;
  p.height = size(in, 2);
  p.width = size(in, 3);
  p.out_height = size(out, 2);
  p.out_width = size(out, 3);
  p.windows_down = p.pools ? p.out_height : (p.out_height + 1) / 2;
  p.windows_across = p.pools ? p.out_width : (p.out_width + 1) / 2;
  p.padding_down =
      static_cast<unsigned>(reversed ? p.reach_down - problem.padding.height : problem.padding.height);
  p.padding_across =
      static_cast<unsigned>(reversed ? reach_across - problem.padding.width : problem.padding.width);
  p.strips = Divisor(ceil_div(p.windows_across, kWidestStrip));
  const auto strip = static_cast<unsigned>(ceil_div(p.windows_across, p.strips.value()));
  p.strip = Divisor(strip);
  p.tiles_in_strip = Divisor(ceil_div(int64_t{p.windows_down} * strip, kWindows));
  p.tiles = static_cast<unsigned>(out.size(0) * p.strips.value() * p.tiles_in_strip.value());
  p.packs = Divisor(packs);
  p.row_packs = Divisor((2 * strip + reach_across) * packs);
  p.out_packs = Divisor(out_packs);
  p.filter_packs = Divisor(problem.w.shape().numel(1) / 8);
  // An odd number of packs keeps eight adjacent rows in different banks.
  p.pixel_pitch = (packs | 1) * 16;
  p.gradient_pitch = (out_packs | 1) * 16;
  p.filter_pitch = static_cast<unsigned>(p.filter_packs.value() | 1) * 16;
  p.filter_rows = size(problem.w, 0);
  // With room for the filters that the last group lacks.
  p.filter_bytes =
      (reversed ? p.filter_rows + 1 : std::bit_ceil(std::max(p.filter_rows, 16U))) * p.filter_pitch;
  p.odd_columns = (strip + (reach_across + 1) / 2) * p.pixel_pitch;
  p.row_pitch = 2 * p.odd_columns;
  p.input_bytes =
      (2 * std::min((kWindows + strip - 2) / strip + 1, p.windows_down) + p.reach_down) * p.row_pitch;
  p.zeros = pass == ConvolutionPass::WeightGradient ? kWindows * (16 + 4 * p.gradient_pitch) + p.input_bytes
                                                    : sizeof(p.offsets) + p.filter_bytes + 2 * p.input_bytes;
  p.chunks = rows * columns * packs;
  for (auto& offsets : p.offsets) std::ranges::fill(offsets, kBeyond);
  for (unsigned chunk = 0; chunk < p.chunks; ++chunk) {
    const unsigned tap = chunk / packs, pack = chunk % packs;
    const unsigned met = reversed ? rows * columns - 1 - tap : tap;
    for (unsigned side = 0; side < 2; ++side) {
      const unsigned column = side + met % columns * across;
      p.offsets[side][chunk] = met / columns * down * p.row_pitch + column % 2 * p.odd_columns +
                               column / 2 * p.pixel_pitch + pack * 16;
    }
    p.offsets[2][chunk] = reversed ? pack * 8 * p.filter_pitch + tap * out_packs * 16 : chunk * 16;
  }
  return p;
}

}  // namespace

bool is_narrow(ConvolutionPass pass, const Convolution& p) {
  const bool reversed = pass == ConvolutionPass::InputGradient;
  const int64_t read = (reversed ? p.y : p.x).size(1), written = (reversed ? p.x : p.y).size(1);
  const int64_t taps = p.w.shape().numel(2);
  if (!has_tensor_cores() || size_of(p.x.dtype()) != 2 || p.y.layout() != Layout::ChannelsLast ||
      p.groups != 1 || p.stride != Size2(1) || read % 8 != 0 || read > 32 || written % 8 != 0 ||
      written > kMostFilters || taps < 2 || taps * read > 8 * kMostChunks ||
      std::max(p.dilation.height, p.dilation.width) > 8 ||
      std::max(p.x.numel(), p.y.numel()) / 8 > INT32_MAX / 4 || !starts_a_pack(p.x) || !starts_a_pack(p.w) ||
      !starts_a_pack(p.y))
    return false;
  const Narrow plan = narrow_plan(pass, p);
  return 2 * plan.windows_down * plan.strip.value() >= kWindows && plan.row_packs.value() <= kBlock &&
         plan.zeros < static_cast<unsigned>(card_limits().shared_bytes);
}

void convolve_narrow(ConvolutionPass pass, const Convolution& problem) {
  static LaunchCounter launches("GPU narrow");
  launches.add();
  Narrow p = narrow_plan(pass, problem);
  const bool of_weight = pass == ConvolutionPass::WeightGradient;
  const bool reversed = pass == ConvolutionPass::InputGradient;
  const auto kernel = with_half_type(problem.x.dtype(), [&]<class T>(T) {
    return p.out_packs.value() <= 2   ? narrow_kernel_for<T, 1>(pass)
           : p.out_packs.value() <= 4 ? narrow_kernel_for<T, 2>(pass)
                                      : narrow_kernel_for<T, 4>(pass);
  });
  Grid grid(0, static_cast<int>(p.zeros) + 16,
            of_weight && p.chunks > 8 * kChunksInWarp ? kBlock + kWarp : kBlock);
  grid.blocks = even_part(p.tiles, resident_blocks(reinterpret_cast<const void*>(kernel), grid));
  const Tensor sums =
      of_weight ? empty({grid.blocks, 1, problem.w.numel()}, {DType::Float32, problem.x.device()}) : Tensor();
  const auto memory_of = [&](const Tensor& x) {
    return of_weight ? const_cast<void*>(read_bytes(x)) : write_bytes(x);
  };
  p.in = static_cast<const uint4*>(read_bytes(reversed ? problem.y : problem.x));
  p.w = of_weight ? nullptr : static_cast<const uint4*>(read_bytes(problem.w));
  p.out = static_cast<uint4*>(memory_of(reversed ? problem.x : problem.y));
  p.positions = static_cast<uint2*>(memory_of(problem.positions));
  p.partial_sums = write<float>(sums);
  launch_kernel(kernel, grid, p);
  if (of_weight) add_filter_sums(problem.w, sums, problem.adds);
}

}  // namespace ballast::detail
