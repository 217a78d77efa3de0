#pragma once

#include <ballast/core/tensor.h>

/// DLPack's tensor. Include <dlpack/dlpack.h>, of any version, to look inside it.
struct DLManagedTensor;

/// @file
/// Sharing tensors with other libraries through DLPack.

namespace ballast {

/// Lends the memory of `x` to another library, which calls the result's deleter once, from any thread. The
/// memory lives until then, and is treated like that of from_blob(). On a GPU the call waits, so that any
/// stream may read the values. No gradient passes. A tensor that a running tape has saved is refused.
/// Of a tensor that from_blob() had to copy, it lends a clone().
DLManagedTensor* to_dlpack(const Tensor& x);

/// Takes over another library's tensor, under the rules of from_blob() with strides. Booleans become UInt8.
/// If the call throws, `managed` is still the caller's to delete.
Tensor from_dlpack(DLManagedTensor* managed);

}  // namespace ballast
