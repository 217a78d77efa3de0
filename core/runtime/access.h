#pragma once

#include <ballast/core/tensor.h>

#include <string_view>

// The one gate to a tensor's memory. It makes deferred results, and keeps versions, captures and side streams
// informed.
namespace ballast::detail {

// "float32 [2, 3] on cpu"
std::string describe(const Tensor& x);
// `x` exists and no in-place op has overwritten it.
void expect_tensor(std::string_view op, std::string_view role, const Tensor& x);

// Addresses for kernels; null for an undefined tensor.
const void* read_bytes(const Tensor& x);
void* write_bytes(const Tensor& x);

// All of a tensor on the CPU.
std::string_view bytes_of(const Tensor& x);

// As read_bytes() and write_bytes(), if `x` has elements of that type.
const void* read_bytes(const Tensor& x, DType dtype);
void* write_bytes(const Tensor& x, DType dtype);
void expect_elements(const Tensor& x, DType dtype);

template <class T>
const T* read(const Tensor& x) {
  return static_cast<const T*>(read_bytes(x, dtype_of<T>()));
}

template <class T>
T* write(const Tensor& x) {
  return static_cast<T*>(write_bytes(x, dtype_of<T>()));
}

}  // namespace ballast::detail
