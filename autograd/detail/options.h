#pragma once

#include <ballast/autograd/convolution.h>
#include <ballast/autograd/inplace_abn.h>
#include <ballast/autograd/normalize.h>

// Checks that several ops, or an op and the constructor of its layer, share.
namespace ballast::detail {

void check_options(const char* op, const BatchNormOptions& options);
void check_options(const char* op, const InPlaceABNOptions& options);
void check_options(const char* op, const NormalizeOptions& options);
void check_options(const char* op, const Conv2dOptions& options);

// Windows and images are small enough for 32-bit arithmetic.
void expect_extent(const char* op, const char* role, Size2 size, int64_t least);
void check_images(const char* op, const Tensor& x);

}  // namespace ballast::detail
