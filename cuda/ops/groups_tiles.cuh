#pragma once

// Moves the tiles of groups_plan.h between a tensor of either layout and shared memory.
#include <ballast/cuda/executor/shared_memory.cuh>
#include <ballast/cuda/ops/groups_plan.h>

namespace ballast::detail::groups {

// Where a staged part begins in its tensor, and the steps between its pixels.
struct Corner {
  int group, pack, image, row, column, row_step, column_step;
};

// The same part of both operands.
struct Corners {
  Corner in, out;

  __device__ Corners(const GroupsPlan& p, unsigned tile, int bundle, int in_part, int out_part, int row_phase,
                     int column_phase) {
    const int column = take_digit(tile, p.tiles_across) * p.out.columns.as_int();
    const int row = take_digit(tile, p.tiles_down) * p.out.rows.as_int();
    const int image = static_cast<int>(tile) * p.tile_images;
    in = {bundle * p.bundle,
          in_part * p.in.staged_packs.as_int(),
          image,
          p.down.phase[row_phase].in_origin + row * p.down.stride * p.down.in_step,
          p.across.phase[column_phase].in_origin + column * p.across.stride * p.across.in_step,
          p.down.in_step,
          p.across.in_step};
    out = {in.group,
           out_part * p.out.staged_packs.as_int(),
           image,
           row_phase + row * p.down.phases.as_int(),
           column_phase + column * p.across.phases.as_int(),
           p.down.phases.as_int(),
           p.across.phases.as_int()};
  }
};

struct Pixel {
  int image, row, column;

  // Within its tile.
  __device__ Pixel(const GroupsOperand& x, unsigned index) {
    column = take_digit(index, x.columns);
    row = take_digit(index, x.rows);
    image = static_cast<int>(index);
  }
  // Moves it to its place in the tensor, and tells whether that exists.
  __device__ bool move(const GroupsPlan& p, const GroupsOperand& x, const Corner& corner) {
    image += corner.image;
    row = corner.row + row * corner.row_step;
    column = corner.column + column * corner.column_step;
    return image < p.images && static_cast<unsigned>(row) < static_cast<unsigned>(x.height) &&
           static_cast<unsigned>(column) < static_cast<unsigned>(x.width);
  }
};

// In bytes, the staged input that an output pixel's first tap reads, and how far from it another tap does.
__device__ __forceinline__ int first_input(const GroupsPlan& p, const Pixel& out) {
  return 16 * ((out.image * p.in.rows.as_int() + out.row * p.down.stride) * p.in.columns.as_int() +
               out.column * p.across.stride);
}
__device__ __forceinline__ int chunk_offset(const GroupsPlan& p, int pack, int down, int across) {
  return 16 *
         (pack * p.in.pitch + down * p.down.dilation * p.in.columns.as_int() + across * p.across.dilation);
}

// One of the packs of a staged part. Adjacent ones are adjacent in the tensor.
template <class T>
struct StagedPack {
  T* values;
  int channels;     // that exist, if positive
  uint32_t shared;  // from the part's start

  __device__ StagedPack(const GroupsPlan& p, const GroupsOperand& x, const Corner& corner, unsigned index) {
    const unsigned digit = take_digit(index, p.channels_last ? x.bundle_packs : x.pixels);
    unsigned pack = p.channels_last ? digit : index;
    const unsigned place = p.channels_last ? index : digit;
    shared = 16 * (pack * x.pitch + place);
    const int channel = (corner.pack + take_digit(pack, x.staged_packs)) * kPackSize<T>;
    const int group = corner.group + static_cast<int>(pack);
    Pixel pixel(x, place);
    channels = pixel.move(p, x, corner) && group < p.groups ? x.channels - channel : 0;
    values =
        static_cast<T*>(x.data) +
        (unsigned(pixel.image) * x.image_stride + unsigned(group * x.channels + channel) * x.channel_stride +
         unsigned(pixel.row) * x.row_stride + unsigned(pixel.column) * x.column_stride);
  }
};

// What the tensor lacks is 0. The copies are complete after await_staging().
template <class T>
__device__ __forceinline__ void stage(const GroupsPlan& p, const GroupsOperand& x, const Corner& corner,
                                      uint32_t to) {
  constexpr int N = kPackSize<T>;
  constexpr int kAtOnce = 16 / N;
  const unsigned count = x.bundle_packs.as_int() * x.pixels.as_int();
  if (x.whole_packs) {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
      const StagedPack<T> pack(p, x, corner, i);
      copy_pack(to + pack.shared, pack.values, pack.channels > 0);
    }
    return;
  }
#pragma unroll 1
  for (unsigned first = threadIdx.x; first < count; first += kAtOnce * blockDim.x) {
    Pack<T, N> values[kAtOnce] = {};
    uint32_t places[kAtOnce];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      const StagedPack<T> pack(p, x, corner, lesser(first + j * blockDim.x, count - 1));
      places[j] = to + pack.shared;
#pragma unroll
      for (int c = 0; c < N; ++c) {
        if (c < pack.channels) values[j].at[c] = pack.values[c * x.channel_stride];
      }
    }
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      if (first + j * blockDim.x < count) store_shared(places[j], values[j]);
    }
  }
}

__device__ __forceinline__ void await_staging() {
  commit_copies();
  await_copies_but<0>();
  __syncthreads();
}

template <class T>
__device__ __forceinline__ void unstage(const GroupsPlan& p, const GroupsOperand& x, const Corner& corner,
                                        uint32_t from) {
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < unsigned(x.bundle_packs.as_int() * x.pixels.as_int()); i += blockDim.x) {
    const StagedPack<T> pack(p, x, corner, i);
    const auto values = load_shared<Pack<T, kPackSize<T>>>(from + pack.shared);
    if (x.whole_packs) {
      if (pack.channels > 0) store(pack.values, values);
      continue;
    }
#pragma unroll
    for (int c = 0; c < kPackSize<T>; ++c) {
      if (c < pack.channels) pack.values[c * x.channel_stride] = values.at[c];
    }
  }
}

}  // namespace ballast::detail::groups
