#pragma once

#include <ballast/core/backend/backend.h>

namespace ballast::detail {

// A batch of row-major matrices somewhere in a tensor's memory. Distances are in elements.
struct Matrices {
  Tensor tensor;
  int64_t row_stride = 0;
  bool transposed = false;
  int64_t batch_stride = 0;
  int64_t offset = 0;
};

// c[m, n] = alpha * a[m, k] * b[k, n] + beta * c, summed in the wide type, which c may also have.
struct Product {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrices a{};
  Matrices b{};
  Matrices c{};
  int64_t batches = 1;
  double alpha = 1;
  double beta = 0;
};

struct MatmulBackend {
  // m, n, k and batches are positive, and all sizes and row strides fit 32 bits.
  virtual void multiply(const Product& product) const = 0;

  static const MatmulBackend& cpu();
  static const MatmulBackend& cuda();
};

}  // namespace ballast::detail
