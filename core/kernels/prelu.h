#pragma once

#include <ballast/core/backend/prelu.h>
#include <ballast/core/kernels/channel_op.h>
#include <ballast/core/kernels/formulas.h>

namespace ballast::detail {

template <class T>
struct PreluForward : ChannelOp<T, 1, 1, 0> {
  using A = Wide<T>;
  using Lane = A;
  const A* slopes;

  BALLAST_INLINE Lane open(int64_t channel) const { return slopes[channel]; }
  BALLAST_INLINE void step(Lane slope, const A* in, A* out, A* /*sums*/) const {
    out[0] = formula::rectify(in[0], slope);
  }
};

// Reads (dy, x), and gives both gradients in one pass. It branches on x: under a negative slope y has lost
// the sign.
template <class T>
struct PreluBackward : ChannelOp<T, 2, 1, 1> {
  using A = Wide<T>;
  using Lane = A;
  const A* slopes;
  A* dslopes;
  bool zero_is_positive;

  BALLAST_INLINE Lane open(int64_t channel) const { return slopes[channel]; }
  BALLAST_INLINE void step(Lane slope, const A* in, A* out, A* sums) const {
    out[0] = formula::rectify_gradient(in[0], formula::on_positive_side(in[1], zero_is_positive), slope);
    sums[0] += in[1] > 0 ? 0 : in[1] * in[0];
  }
  BALLAST_INLINE void finish(int64_t channel, Lane /*slope*/, const double* totals) const {
    if (dslopes != nullptr) dslopes[channel] = A(totals[0]);
  }
};

template <class Exec>
struct PreluKernels final : PreluBackend {
  void forward(const Tensor& y, const Tensor& x, const Tensor& slopes,
               const ChannelGeometry& geometry) const override {
    with_float_type(x.dtype(), [&]<class T>(T) {
      Exec::channel_pass(geometry, PreluForward<T>{{{read<T>(x)}, {write<T>(y)}}, read<Wide<T>>(slopes)});
    });
  }

  void backward(const Tensor& dx, const Tensor& dslopes, const Tensor& dy, const Tensor& x,
                const Tensor& slopes, const ChannelGeometry& geometry, bool zero_is_positive) const override {
    with_float_type(x.dtype(), [&]<class T>(T) {
      using A = Wide<T>;
      Exec::channel_pass(geometry, PreluBackward<T>{{{read<T>(dy), read<T>(x)}, {write<T>(dx)}},
                                                    read<A>(slopes),
                                                    write<A>(dslopes),
                                                    zero_is_positive});
    });
  }
};

}  // namespace ballast::detail
