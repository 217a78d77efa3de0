#pragma once

#include <ballast/autograd/batch_norm.h>

namespace ballast {

/// What multiplies the normalized input: |weight| + eps as in Mapillary's layer, or the weight itself.
enum class Scale { Absolute, Signed };

/// For inplace_abn() and InPlaceABN. `norm` has the options of the normalization itself.
struct InPlaceABNOptions {
  Activation activation = Activation::LeakyReLU;  ///< or ELU or Identity; the others cannot be inverted
  std::optional<double> slope{};                  ///< above 0; by default 0.01 for LeakyReLU and 1 for ELU
  bool learn_slope = false;                       ///< per channel, of any sign, starting from `slope`
  Scale scale = Scale::Absolute;
  AtZero at_zero = AtZero::Negative;
  bool keep_input = false;            ///< the same function, without overwriting or inverting anything
  std::optional<double> tolerance{};  ///< on the rebuilt normalized input: 0.01, or 0.04 for bfloat16
  BatchNormOptions norm{};
};

/// Batch normalization and an activation, written over `x`. Backward works from the result, so one full-size
/// tensor is kept instead of two. Use the result: the old handle throws from then on.
///
/// Channels that cannot be inverted within the tolerance keep their input in a small spare buffer. If there
/// are too many, the call warns and acts as keep_input; in a Graph, the next synchronization throws instead.
/// `slopes` is [C], and goes with learn_slope.
[[nodiscard]] Tensor inplace_abn(const Tensor& x, const BatchNormTensors& tensors, bool training,
                                 const InPlaceABNOptions& options = {}, const Tensor& slopes = {});

/// The same for one batch given in parts, as for batch_norm().
[[nodiscard]] Tensors inplace_abn(const Tensors& parts, const BatchNormTensors& tensors, bool training,
                                  const InPlaceABNOptions& options = {}, const Tensor& slopes = {});

/// How many ELU outputs so far were too near saturation for backward to invert within the tolerance. It waits
/// for `device`, and counts for the whole process.
int64_t imprecise_elu_count(Device device);

}  // namespace ballast
