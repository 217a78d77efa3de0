#include "snake.h"

#include <ballast/ballast.h>

using namespace ballast;

namespace {

template <class T>
void run([[maybe_unused]] Device device, int64_t count, const SnakeElements<T>& elements) {
#ifdef SNAKE_WITH_CUDA
  if (device == Device::CUDA) return run_on_gpu(count, elements);
#endif
  for (int64_t i = 0; i < count; ++i) elements(i);
}

// An op allocates its output, fills it, and records how to go back. Built-in ops do the same.
template <class T>
Tensor snake_of(const Tensor& x, const Tensor& frequency) {
  const Tensor y = empty_like(x);  // in the layout of x, so one index serves both
  run<T>(x.device(), x.numel(), {x.data<T>(), frequency.data<T>(), y.mutable_data<T>()});

  // The inputs, the output, what backward will read, and backward itself.
  return record("snake", {x, frequency}, y, {x, frequency}, [](const Backward& b) {
    const Tensor dx = b.grad_buffer();
    const Tensor shares = empty_like(dx);
    run<T>(dx.device(), dx.numel(),
           {b.saved(0).data<T>(), b.saved(1).data<T>(), nullptr, b.grad().data<T>(), dx.mutable_data<T>(),
            shares.mutable_data<T>()});
    return Tensors{dx, b.needs(1) ? sum(shares) : Tensor()};
  });
}

}  // namespace

Tensor snake(const Tensor& x, const Tensor& frequency) {
  if (frequency.rank() != 0 || frequency.device() != x.device())
    throw Error("snake: expected one frequency on the input's device");
  // gradcheck() works in float64, so an op needs that type too. data<T>() refuses any other than T.
  return x.dtype() == DType::Float64 ? snake_of<double>(x, frequency) : snake_of<float>(x, frequency);
}
