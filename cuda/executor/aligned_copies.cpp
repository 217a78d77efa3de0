#include <ballast/core/kernels/pack.h>
#include <ballast/core/runtime/access.h>
#include <ballast/cuda/executor/aligned_copies.h>
#include <ballast/cuda/stream.h>

namespace ballast::detail {
namespace {

void copy_on_device(void* to, const void* from, int64_t bytes) {
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, cuda_stream()), "copy");
}

}  // namespace

AlignedCopies::~AlignedCopies() = default;

const void* AlignedCopies::input(const void* data) {
  if (aligned(data) || bytes_ == 0) return data;
  void* copy = fresh();
  copy_on_device(copy, data, bytes_);
  return copy;
}

void* AlignedCopies::output(void* data) {
  if (aligned(data) || bytes_ == 0) return data;
  void* stand_in = fresh();
  outputs_.emplace_back(data, stand_in);
  return stand_in;
}

void AlignedCopies::write_back() const {
  for (const auto& [output, stand_in] : outputs_) copy_on_device(output, stand_in, bytes_);
}

void* AlignedCopies::fresh() {
  return write_bytes(copies_.emplace_back(empty({bytes_}, {DType::UInt8, Device::CUDA})));
}

}  // namespace ballast::detail
