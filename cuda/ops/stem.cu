// A network's first layer. A pixel of three channels is too short for the 16-byte loads of cuDNN's kernels,
// so it pads the images and multiplies mostly zeros. Here a block copies the input of 16x16 output pixels to
// shared memory as it is, and threads gather the tensor cores' operands from there, one value at a time.
#include <ballast/core/runtime/launch_count.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/cuda/ops/half_pairs.cuh>
#include <ballast/cuda/ops/parts.h>
#include <ballast/cuda/ops/pointwise.h>
#include <ballast/cuda/ops/stem.h>
#include <ballast/cuda/ops/tensor_cores.cuh>

#include <bit>

namespace ballast::detail {
namespace {

constexpr int kSide = 16;  // of a tile of output pixels
constexpr int kStemWarps = kBlock / kWarp;
constexpr int kUnit = 32;             // filters; a block takes one or two units
constexpr int kOctets = 5;            // of a patch's values, whose gradients one warp sums
constexpr int kLongestPatch = 256;    // values
constexpr int kLargestInput = 14336;  // values of a tile, which with the rest takes 64 KB of shared memory

struct Stem {
  const uint16_t* x;
  const uint16_t* w;
  uint16_t* y;
  float* partial_sums;     // [workers, filters, length]
  int height, row_values;  // of x
  int out_height, out_width, filters;
  int length;                   // of a patch
  int filter_step, value_step;  // in w
  Divisor channels, filter_row_values;
  int stride_down, stride_across, padding_down, padding_across, dilation_down,
      dilation_across;  // across: values
  Divisor pitch;        // of a tile's input
  int input_values;
  Divisor tiles_across, tiles_down, filter_groups;
  int tiles, workers;
  int warps_across_patch;

  // Of value k of a patch, in a tile's input. Those past the end repeat the first.
  __device__ int offset(int k) const {
    if (k >= length) return 0;
    const int r = filter_row_values.quotient(k);
    const int within = k - r * filter_row_values.as_int();
    const int s = channels.quotient(within);
    return r * dilation_down * pitch.as_int() + within + s * (dilation_across - channels.as_int());
  }
};

struct StemTile {
  int image, row, column;

  __device__ StemTile(const Stem& p, int index) {
    const int band = p.tiles_across.quotient(index);
    image = p.tiles_down.quotient(band);
    row = (band - image * p.tiles_down.as_int()) * kSide;
    column = (index - band * p.tiles_across.as_int()) * kSide;
  }

  __device__ bool has(const Stem& p, int down, int across) const {
    return row + down < p.out_height && column + across < p.out_width;
  }
  __device__ uint16_t* pixel(const Stem& p, int down, int across) const {
    return p.y + ((int64_t{image} * p.out_height + row + down) * p.out_width + column + across) * p.filters;
  }
};

template <int kInFlight>
__device__ __forceinline__ void load_input(const Stem& p, const StemTile& tile, uint16_t* input) {
  const uint16_t* image = p.x + int64_t{tile.image} * p.height * p.row_values;
  const int top = tile.row * p.stride_down - p.padding_down;
  const int left = tile.column * p.stride_across - p.padding_across;
#pragma unroll 1
  for (int first = threadIdx.x; first < p.input_values; first += kInFlight * kBlock) {
    uint16_t values[kInFlight];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const int i = first + j * kBlock;
      const int down = p.pitch.quotient(i);
      const unsigned row = top + down;
      const unsigned at = left + i - down * p.pitch.as_int();
      const bool inside = i < p.input_values && row < static_cast<unsigned>(p.height) &&
                          at < static_cast<unsigned>(p.row_values);
      values[j] = inside ? image[row * p.row_values + at] : uint16_t{0};
    }
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      if (first + j * kBlock < p.input_values) input[first + j * kBlock] = values[j];
    }
  }
}

__device__ __forceinline__ uint32_t pair_of(uint16_t low, uint16_t high) {
  return __byte_perm(low, high, 0x5410);
}

extern __shared__ uint4 stem_shared[];

__device__ __forceinline__ uint32_t address_of(const uint4* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// A warp takes two rows of the tile. The order of the sum and of the filters is ours to choose: in step i,
// member m has values 16 i + m + {0, 4, 8, 12} of a patch, and it ends up with filters 8 m to 8 m + 7 of each
// unit.
template <class T, int kUnits>
__global__ void __launch_bounds__(kBlock, 4 / kUnits) stem_output_kernel(const __grid_constant__ Stem p) {
  const int steps = (p.length + 15) / 16;
  uint4* filters = stem_shared;  // [steps, 2 * kUnits, lanes]
  auto* offsets = reinterpret_cast<int4*>(filters + steps * 2 * kUnits * kWarp);  // [steps, members]
  auto* input = reinterpret_cast<uint16_t*>(offsets + steps * 4);
  const int worker = p.filter_groups.quotient(blockIdx.x);
  const int first_filter = (blockIdx.x - worker * p.filter_groups.as_int()) * kUnits * kUnit;
  const int lane = threadIdx.x % kWarp;
  const int quad = lane / 4;
  const int member = lane % 4;
  const int first_row = threadIdx.x / kWarp * 2;

  for (int i = threadIdx.x; i < steps * 16; i += kBlock)
    reinterpret_cast<int*>(offsets)[i] = p.offset(i / 16 * 16 + i / 4 % 4 + i % 4 * 4);
  await_earlier_kernels();
  for (int i = threadIdx.x / kWarp; i < steps * 2 * kUnits; i += kStemWarps) {
    Pack<uint16_t, 8> pack;  // for two products
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int product = i % (2 * kUnits) * 2 + j / 4;
      const int filter = first_filter + product / 4 * kUnit + quad / 2 * 8 + product % 4 * 2 + quad % 2;
      const int k = i / (2 * kUnits) * 16 + member + j % 4 * 4;
      pack.at[j] = filter < p.filters && k < p.length
                       ? p.w[int64_t{filter} * p.filter_step + k * p.value_step]
                       : uint16_t{0};
    }
    filters[i * kWarp + lane] = same_bits<uint4>(pack);
  }

  const int row_step = p.stride_down * p.pitch.as_int();
  for (int index = worker; index < p.tiles; index += p.workers) {
    const StemTile tile(p, index);
    __syncthreads();
    load_input<kUnits * 9>(p, tile, input);
    __syncthreads();
    float sums[2][kUnits * 4][4] = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const int4 at = offsets[step * 4 + member];
      // The filters are 0 past a patch's end, but that would make NaN of an infinity.
      const auto within = [&](int k) -> uint16_t { return step * 16 + member + k < p.length ? 0xffff : 0; };
      const uint32_t kept[2] = {pair_of(within(0), within(4)), pair_of(within(8), within(12))};
      uint32_t patches[2][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint16_t* patch = input + (first_row + i / 2) * row_step + (quad + i % 2 * 8) * p.stride_across;
        patches[i / 2][i % 2] = pair_of(patch[at.x], patch[at.y]) & kept[0];
        patches[i / 2][i % 2 + 2] = pair_of(patch[at.z], patch[at.w]) & kept[1];
      }
#pragma unroll
      for (int i = 0; i < 2 * kUnits; ++i) {
        const uint4 both = filters[(step * 2 * kUnits + i) * kWarp + lane];
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          multiply_add<T>(sums[row][2 * i], patches[row], both.x, both.y);
          multiply_add<T>(sums[row][2 * i + 1], patches[row], both.z, both.w);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * kUnits; ++i) {
      const int unit = i % kUnits;
      const int half = i / kUnits % 2;
      const int row = i / kUnits / 2;
      float values[8];
#pragma unroll
      for (int j = 0; j < 8; ++j) values[j] = sums[row][unit * 4 + j / 2][half * 2 + j % 2];
      const int filter = first_filter + unit * kUnit + member * 8;
      if (tile.has(p, first_row + row, quad + half * 8) && filter < p.filters)
        store(reinterpret_cast<T*>(tile.pixel(p, first_row + row, quad + half * 8) + filter),
              narrow<T>(values));
    }
  }
}

// Of a pixel of dy in shared memory. An odd number of packs keeps eight pixels in different banks.
BALLAST_INLINE constexpr int gradient_pitch(int units) { return units * kUnit / 8 + 1; }

// dw[filter, k] sums dy[pixel, filter] patch[pixel, k], a row of the tile to a product. Warps divide the
// values of a patch among them, and if some are left, the rows too.
template <class T, int kUnits>
__global__ void __launch_bounds__(kBlock, kUnits == 1 ? 3 : 2)
    stem_weight_kernel(const __grid_constant__ Stem p) {
  constexpr int kPitch = gradient_pitch(kUnits);
  constexpr int kPacks = kPitch - 1;
  uint4* dy = stem_shared;
  auto* input = reinterpret_cast<uint16_t*>(dy + kSide * kSide * kPitch);
  const int worker = p.filter_groups.quotient(blockIdx.x);
  const int first_filter = (blockIdx.x - worker * p.filter_groups.as_int()) * kUnits * kUnit;
  const int lane = threadIdx.x % kWarp;
  const int quad = lane / 4;
  const int member = lane % 4;
  const int first_value = threadIdx.x / kWarp % p.warps_across_patch * kOctets * 8;
  const int first_row = threadIdx.x / kWarp / p.warps_across_patch;
  const int warps_down = kStemWarps / p.warps_across_patch;
  int offsets[kOctets];
#pragma unroll
  for (int j = 0; j < kOctets; ++j)
    offsets[j] = p.offset(first_value + j * 8 + quad) + 2 * member * p.stride_across;

  float sums[kUnits * 2][kOctets][4] = {};
  await_earlier_kernels();
  for (int index = worker; index < p.tiles; index += p.workers) {
    const StemTile tile(p, index);
#pragma unroll 2
    for (int i = threadIdx.x; i < kSide * kSide * kPacks; i += kBlock) {
      const int pixel = i / kPacks;
      const int filter = first_filter + i % kPacks * 8;
      const bool valid = tile.has(p, pixel / kSide, pixel % kSide) && filter < p.filters;
      copy_pack(address_of(dy + pixel * kPitch + i % kPacks),
                tile.pixel(p, pixel / kSide, pixel % kSide) + filter, valid);
    }
    commit_copies();
    load_input<9>(p, tile, input);
    await_copies_but<0>();
    __syncthreads();
    // Where the tile overhangs the output, dy is 0, but that would make NaN of an infinity.
    const int rows = lesser(kSide, p.out_height - tile.row);
    const auto within = [&](int i) -> uint16_t { return tile.has(p, 0, 2 * member + i) ? 0xffff : 0; };
    const uint32_t kept[2] = {pair_of(within(0), within(1)), pair_of(within(8), within(9))};
#pragma unroll 1
    for (int row = first_row; row < rows; row += warps_down) {
      uint32_t gradients[kUnits * 2][4];
#pragma unroll
      for (int i = 0; i < kUnits * 2; ++i) {
        load_matrices<true>(gradients[i], address_of(dy + (row * kSide + lane / 16 * 8 + lane % 8) * kPitch +
                                                     2 * i + lane / 8 % 2));
      }
#pragma unroll
      for (int j = 0; j < kOctets; ++j) {
        const uint16_t* value = input + row * p.stride_down * p.pitch.as_int() + offsets[j];
        const uint32_t left = pair_of(value[0], value[p.stride_across]) & kept[0];
        const uint32_t right = pair_of(value[8 * p.stride_across], value[9 * p.stride_across]) & kept[1];
#pragma unroll
        for (int i = 0; i < kUnits * 2; ++i) multiply_add<T>(sums[i][j], gradients[i], left, right);
      }
    }
    __syncthreads();
  }

  auto* total = reinterpret_cast<float*>(stem_shared);  // [filters, length]
#pragma unroll 1
  for (int turn = 0; turn < warps_down; ++turn) {
#pragma unroll
    for (int i = 0; i < kUnits * 2 * kOctets * 4; ++i) {
      const int filter = i / (kOctets * 4) * 16 + quad + i % 4 / 2 * 8;
      const int k = first_value + i / 4 % kOctets * 8 + 2 * member + i % 2;
      if (turn != first_row || k >= p.length) continue;
      float& sum = total[filter * p.length + k];
      sum = (turn == 0 ? 0 : sum) + sums[i / (kOctets * 4)][i / 4 % kOctets][i % 4];
    }
    __syncthreads();
  }
  float* own = p.partial_sums + (int64_t{worker} * p.filters + first_filter) * p.length;
  for (int i = threadIdx.x; i < lesser(kUnits * kUnit, p.filters - first_filter) * p.length; i += kBlock)
    own[i] = total[i];
}

// The rows and columns of input that a tile reads.
int64_t tile_reach(int64_t filter, int64_t stride, int64_t dilation) {
  return (kSide - 1) * stride + (filter - 1) * dilation + 1;
}
int64_t rows_read(const Convolution& p) {
  return tile_reach(p.w.size(2), p.stride.height, p.dilation.height);
}
int64_t values_read_across(const Convolution& p) {
  return tile_reach(p.w.size(3), p.stride.width, p.dilation.width) * p.x.size(1);
}
int64_t tile_count(const Convolution& p) {
  return p.y.size(0) * ceil_div(p.y.size(2), kSide) * ceil_div(p.y.size(3), kSide);
}

template <class T>
const void* stem_kernel(bool forward, int units) {
  return reinterpret_cast<const void*>(
      forward ? (units == 1 ? stem_output_kernel<T, 1> : stem_output_kernel<T, 2>)
              : (units == 1 ? stem_weight_kernel<T, 1> : stem_weight_kernel<T, 2>));
}

bool runs_reversed(ConvolutionPass pass, const Convolution& p) {
  return pass != ConvolutionPass::Output && is_pointwise(p) && p.y.size(1) % 8 != 0;
}

// With x and y exchanged. The weights have the shape of their transpose, but keep their order in memory.
Convolution reversed(const Convolution& p) {
  return {p.y, alias(p.w, {p.w.size(1), p.w.size(0), 1, 1}), p.x, p.stride, p.padding, p.dilation};
}

bool fits_stem(const Convolution& p) {
  constexpr int64_t kMost = INT32_MAX / 4;
  return p.y.size(1) % 8 == 0 && starts_a_pack(p.y) && p.w.shape().numel(1) <= kLongestPatch &&
         rows_read(p) <= kLargestInput / values_read_across(p) &&
         4 * p.y.numel() / p.y.size(1) >=
             tile_count(p) * kSide * kSide &&  // tiles are a quarter full or more
         std::max({p.x.shape().numel(1), p.y.shape().numel(1), p.w.numel(), tile_count(p),
                   8 * int64_t{p.padding.width}, int64_t{p.padding.height}}) <= kMost;
}

}  // namespace

bool is_stem(ConvolutionPass pass, const Convolution& p) {
  if (!has_tensor_cores() || p.adds || p.groups != 1 || size_of(p.x.dtype()) != 2 ||
      p.y.layout() != Layout::ChannelsLast)
    return false;
  if (runs_reversed(pass, p)) return fits_stem(reversed(p));
  return pass != ConvolutionPass::InputGradient && p.x.size(1) < 8 && fits_stem(p);
}

void convolve_stem(ConvolutionPass pass, const Convolution& given) {
  static LaunchCounter launches("GPU stem");
  launches.add();
  const bool reverse = runs_reversed(pass, given);
  const Convolution problem = reverse ? reversed(given) : given;
  const bool forward = pass != ConvolutionPass::WeightGradient;
  const auto channels = static_cast<int>(problem.x.size(1));
  Stem p{};
  p.height = static_cast<int>(problem.x.size(2));
  p.row_values = static_cast<int>(problem.x.size(3)) * channels;
  p.out_height = static_cast<int>(problem.y.size(2));
  p.out_width = static_cast<int>(problem.y.size(3));
  p.filters = static_cast<int>(problem.y.size(1));
  p.length = static_cast<int>(problem.w.shape().numel(1));
  p.filter_step = reverse ? 1 : p.length;
  p.value_step = reverse ? p.filters : 1;
  p.channels = Divisor(channels);
  p.filter_row_values = Divisor(problem.w.size(3) * channels);
  p.stride_down = static_cast<int>(problem.stride.height);
  p.stride_across = static_cast<int>(problem.stride.width * channels);
  p.padding_down = static_cast<int>(problem.padding.height);
  p.padding_across = static_cast<int>(problem.padding.width * channels);
  p.dilation_down = static_cast<int>(problem.dilation.height);
  p.dilation_across = static_cast<int>(problem.dilation.width * channels);
  p.pitch = Divisor(values_read_across(problem));
  p.input_values = static_cast<int>(rows_read(problem) * values_read_across(problem));
  p.tiles_across = Divisor(ceil_div(p.out_width, kSide));
  p.tiles_down = Divisor(ceil_div(p.out_height, kSide));
  p.tiles = static_cast<int>(tile_count(problem));
  p.warps_across_patch = static_cast<int>(std::bit_ceil<unsigned>(ceil_div(p.length, kOctets * 8)));
  const int units = p.filters <= kUnit ? 1 : 2;
  p.filter_groups = Divisor(ceil_div(p.filters, units * kUnit));

  const int operand_packs = forward ? static_cast<int>(ceil_div(p.length, 16)) * (2 * units * kWarp + 4)
                                    : kSide * kSide * gradient_pitch(units);
  const void* kernel =
      with_half_type(problem.x.dtype(), [&]<class T>(T) { return stem_kernel<T>(forward, units); });
  Grid grid(0, std::max(operand_packs * 16 + p.input_values * 2, forward ? 0 : units * kUnit * p.length * 4));
  const int64_t most_workers = std::max<int64_t>(resident_blocks(kernel, grid) / p.filter_groups.value(), 1);
  p.workers = static_cast<int>(even_part(p.tiles, most_workers));

  const int64_t rows = reverse ? p.filters : 1;  // add_filter_sums() transposes
  const Tensor sums =
      forward ? Tensor() : empty({p.workers, rows, problem.w.numel() / rows}, {DType::Float32, Device::CUDA});
  p.x = static_cast<const uint16_t*>(read_bytes(problem.x));
  p.w = forward ? static_cast<const uint16_t*>(read_bytes(problem.w)) : nullptr;
  p.y = static_cast<uint16_t*>(forward ? write_bytes(problem.y) : const_cast<void*>(read_bytes(problem.y)));
  p.partial_sums = static_cast<float*>(write_bytes(sums));
  grid.blocks = p.workers * p.filter_groups.value();
  const void* argument = &p;
  launch_grid(kernel, grid, &argument);
  if (!forward) add_filter_sums(problem.w, sums, false);
}

}  // namespace ballast::detail
