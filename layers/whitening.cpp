#include <ballast/autograd/convolution.h>
#include <ballast/autograd/matmul.h>
#include <ballast/autograd/reduce.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/detail/check.h>
#include <ballast/layers/whitening.h>

#include <algorithm>
#include <cmath>

namespace ballast {
using namespace detail;

namespace {

std::vector<double> identity_matrix(int64_t n) {
  std::vector<double> values(n * n);
  for (int64_t i = 0; i < n; ++i) values[i * n + i] = 1;
  return values;
}

// Jacobi's method: rotates the symmetric n x n `matrix` until it is diagonal, and returns the eigenvectors as
// rows.
std::vector<double> diagonalize(std::vector<double>& matrix, int64_t n) {
  constexpr int kSweeps = 16;  // convergence is quadratic, and takes about 10
  std::vector<double> vectors = identity_matrix(n);
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (int64_t p = 0; p < n; ++p) {
      for (int64_t q = p + 1; q < n; ++q) {
        if (matrix[p * n + q] == 0) continue;
        const double angle = std::atan(2 * matrix[p * n + q] / (matrix[p * n + p] - matrix[q * n + q])) / 2;
        const auto rotate = [cos = std::cos(angle), sin = std::sin(angle)](double& a, double& b) {
          const double first = cos * a + sin * b;
          b = cos * b - sin * a;
          a = first;
        };
        for (int64_t k = 0; k < n; ++k) rotate(matrix[p * n + k], matrix[q * n + k]);
        for (int64_t k = 0; k < n; ++k) rotate(matrix[k * n + p], matrix[k * n + q]);
        for (int64_t k = 0; k < n; ++k) rotate(vectors[p * n + k], vectors[q * n + k]);
        matrix[p * n + q] = matrix[q * n + p] = 0;
      }
    }
  }
  return vectors;
}

}  // namespace

Tensor whitening_filters(const Tensor& images, int64_t size, double eps) {
  constexpr const char* kOp = "whitening_filters";
  constexpr int64_t kMostValues = 256;
  expect_floating(kOp, "input", images);
  expect(images.rank() == 4 && images.numel() > 0, kOp, "expected images [N, C, H, W], got ", images.shape());
  expect(size >= 1 && size <= std::min(images.size(2), images.size(3)) &&
             images.size(1) * size * size <= kMostValues,
         kOp, "expected patches that fit ", images.shape(), " and have at most ", kMostValues,
         " values, got size ", size);
  expect(eps > 0, kOp, "expected an eps above 0, got ", eps);
  const NoGrad paused;
  const TensorOptions options{wide_type(images.dtype()), images.device()};
  const int64_t n = images.size(1) * size * size;
  // Convolving with the identity lays out the patches. They take n / C times the images' room, so go in
  // pieces.
  constexpr int64_t kPiece = 1000;
  const Tensor unit = from_values({n, images.size(1), size, size}, identity_matrix(n), options);
  const Tensor total = zeros({n, n}, {DType::Float64, images.device()});
  for (int64_t first = 0; first < images.size(0); first += kPiece) {
    const int64_t count = std::min(kPiece, images.size(0) - first);
    const Tensor patches = conv2d(images.rows(first, count).to(options), unit).reshape({count, n, -1});
    total.add_(sum(matmul(patches, patches, {.transpose_b = true}).to(DType::Float64), {0}),
               1 / static_cast<double>(images.size(0) * patches.size(2)));
  }
  std::vector<double> moment = total.to_vector();
  std::vector<double> filters = diagonalize(moment, n);
  filters.resize(2 * n * n);
  for (int64_t i = 0; i < n * n; ++i) {
    filters[i] /= std::sqrt(std::max(moment[i / n * (n + 1)], 0.0) + eps);
    filters[n * n + i] = -filters[i];
  }
  return from_values({2 * n, images.size(1), size, size}, filters, options);
}

}  // namespace ballast
