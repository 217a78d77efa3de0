#include <ballast/core/ops/parts.h>
#include <ballast/cuda/executor/launch.cuh>
#include <ballast/cuda/ops/parts.h>

namespace ballast::detail {
namespace {

constexpr int kPartsBlock = 512;

// A block takes adjacent columns, and 2^shift threads share the parts of each.
struct PartsOperand {
  const void* parts = nullptr;
  void* total = nullptr;
  int64_t count = 0, length = 0;
  unsigned blocks = 0;
  int shift = 0;
  DType dtype = DType::Float32;  // of the total
  bool adds = false;
  int64_t rows = 1;  // a part is a matrix of these, and the total is its transpose
  Divisor row_length;

  PartsOperand() = default;
  PartsOperand(const Tensor& its_total, const Tensor& its_parts, int64_t its_rows = 1, bool adding = false)
      : parts(read_bytes(its_parts)),
        total(write_bytes(its_total)),
        count(its_parts.size(0)),
        length(its_total.numel()),
        dtype(its_total.dtype()),
        adds(adding),
        rows(its_rows),
        row_length(length / its_rows) {
    while (shift < 6 && count > 8 << shift) ++shift;
    blocks = static_cast<unsigned>(ceil_div(length, kPartsBlock >> shift));
  }

  template <class T>
  __device__ void write(int64_t column, double sum) const {
    const auto [row, place] = row_length.divide(column);
    T& result = static_cast<T*>(total)[place * rows + row];
    result = convert<T>(adds ? sum + widen(result) : sum);
  }
};

template <class A>
__global__ void __launch_bounds__(kPartsBlock)
    parts_kernel(const PartsOperand first, const PartsOperand second) {
  constexpr int kAtOnce = 8;
  __shared__ double shares[kPartsBlock];
  const PartsOperand own = blockIdx.x < first.blocks ? first : second;
  const unsigned columns = kPartsBlock >> own.shift;
  const int64_t column =
      int64_t{blockIdx.x - (blockIdx.x < first.blocks ? 0 : first.blocks)} * columns + threadIdx.x % columns;
  const int64_t count = column < own.length ? own.count : 0;
  await_earlier_kernels();
  double sum = 0;
  for (int64_t part = threadIdx.x / columns; part < count; part += kAtOnce << own.shift) {
    A values[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (const int64_t at = part + (i << own.shift); at < count)
        values[i] = static_cast<const A*>(own.parts)[at * own.length + column];
    }
#pragma unroll
    for (const A value : values) sum += value;
  }
  for (unsigned half = kPartsBlock / 2; half >= columns; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) shares[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < half) sum += shares[threadIdx.x + half];
  }
  if (threadIdx.x >= columns || column >= own.length) return;
  if (own.dtype == DType::Float64) own.write<double>(column, sum);
  if (own.dtype == DType::Float32) own.write<float>(column, sum);
  if (own.dtype == DType::Float16) own.write<Float16>(column, sum);
  if (own.dtype == DType::BFloat16) own.write<BFloat16>(column, sum);
}

template <class A>
void launch_parts(const PartsOperand& first, const PartsOperand& second) {
  launch_kernel(parts_kernel<A>, Grid(first.blocks + second.blocks, 0, kPartsBlock), first, second);
}

}  // namespace

template <>
void AddUpParts::run<CudaExecutor>() const {
  const auto operand = [&](int i) {
    return parts[i].defined() ? PartsOperand(totals[i], parts[i]) : PartsOperand();
  };
  with_wide_type(parts[parts[0].defined() ? 0 : 1].dtype(),
                 [&]<class A>(A) { launch_parts<A>(operand(0), operand(1)); });
}

void add_filter_sums(const Tensor& dw, const Tensor& sums, bool adds) {
  launch_parts<float>({dw, sums, sums.size(1), adds}, {});
}

}  // namespace ballast::detail
