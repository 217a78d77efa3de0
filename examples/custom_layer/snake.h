#pragma once

#include <ballast/core/tensor.h>

#include <cmath>

// The Snake activation (Ziyin, Hartwig and Ueda, 2020), with one learned frequency a: y = x + sin(a x)^2 / a.
ballast::Tensor snake(const ballast::Tensor& x, const ballast::Tensor& frequency);

// The work on one element, written once for the CPU's loop and the GPU's kernel. Forward fills y; backward is
// given dy, and fills dx and each element's share of the frequency's gradient.
template <class T>
struct SnakeElements {
  const T* x;
  const T* frequency;
  T* y = nullptr;
  const T* dy = nullptr;
  T* dx = nullptr;
  T* shares = nullptr;

  BALLAST_HOST_DEVICE void operator()(int64_t i) const {
    const T a = *frequency;
    const T wave = std::sin(a * x[i]);
    if (dy == nullptr) {
      y[i] = x[i] + wave * wave / a;
    } else {
      const T slope = std::sin(2 * a * x[i]);
      shares[i] = dy[i] * (x[i] * slope - wave * wave / a) / a;
      dx[i] = dy[i] * (1 + slope);  // last, because dx may be dy
    }
  }
};

// In snake.cu.
template <class T>
void run_on_gpu(int64_t count, const SnakeElements<T>& elements);
