#pragma once

#include <ballast/core/backend/backend.h>

// The four steps that every form of batch normalization shares: moments, apply, backward sums, backward
// apply. Full-size tensors have one shape, type and layout. Per-channel ones have the wide type, except for
//   moments: float64 [3, C], the count, the mean and the sum of squared deviations;
//   sums:    float64 [3, C], the sums of g, of g * h and of the slope's gradient.
namespace ballast::detail {

// What to make of the moments once they are complete.
struct BnConclusion {
  Tensor stats;  // [2, C]: the mean and r = 1 / sqrt(variance + eps)
  double eps = 0;
  Tensor running_mean{};
  Tensor running_var{};
  Tensor batches{};  // int64 []
  double momentum = 0;
  bool cumulative = false;
  bool unbiased = false;
  bool nan_if_empty = false;
  bool refuse_single = false;  // one value per channel is a fault, and updates nothing
};

// Identity and ReLU are rectifiers with the slopes 1 and 0.
enum class BnActivation { Rectifier, Elu, Silu };

// out = activation(e * (x - mean) * r + bias + side)
struct BnFunction {
  Tensor stats{};
  Tensor weight{};
  Tensor bias{};
  bool absolute = false;  // e = |weight| + eps instead of the weight
  double eps = 0;
  BnActivation activation = BnActivation::Rectifier;
  double slope = 1;
  Tensor slopes{};  // per channel, instead of `slope`
  bool zero_is_positive = false;
  // If these are set, `stats` is not filled in, and the kernel works it out from them.
  Tensor running_mean{};
  Tensor running_var{};
  // For a backward that inverts the output:
  double tolerance = 0;
  Tensor slots{};  // int32 [C]: the channel's row in `spare`, or -1 if it can be inverted
  Tensor spare{};  // [rows, values per channel]: the input of channels that cannot
};

struct BnForward {
  BnFunction function;
  Tensor out;  // may be `x`
  Tensor x;
  Tensor side{};  // only with the identity or ReLU
  Tensor mask{};  // for ReLU, if wanted: where the output is above 0
};

struct BnBackward {
  BnFunction function;
  Tensor dout{};
  Tensor x{};     // may be left out if neither the activation nor the caller needs h
  Tensor out{};   // instead of x: h is rebuilt from it and the spare rows
  Tensor mask{};  // or ReLU's output, to stand in for its argument
  // The results, if wanted. One of them may be `dout`.
  Tensor dx{};
  Tensor dside{};
};

struct BnSums {
  Tensor sums;
  bool accumulate = false;  // add to the sums of earlier parts
  Tensor dweight{};
  Tensor dbias{};
  Tensor dslopes{};
};

struct BatchNormBackend {
  // Measures x, merged after the parts already in `moments` if `accumulate`. Concludes too, if asked.
  virtual void moments(const Tensor& moments, const Tensor& x, bool accumulate,
                       const BnConclusion* conclusion) const = 0;
  // Merges `parts`, float64 [K, 3, C], in order.
  virtual void merge(const Tensor& moments, const Tensor& parts, const BnConclusion* conclusion) const = 0;
  virtual void stats_from_running(const Tensor& stats, const Tensor& mean, const Tensor& variance,
                                  double eps) const = 0;
  // Gives each channel that cannot be inverted from `dtype` a slot, and writes their number to the int32
  // `count`. More than `capacity` of them is a fault.
  virtual void assign_slots(const Tensor& count, const BnFunction& function, DType dtype,
                            int64_t capacity) const = 0;
  // Memory for a mask of one bit per element; undefined where the output has to serve as its own mask.
  virtual Tensor make_mask(const Tensor& x) const = 0;
  virtual void apply(const BnForward& problem) const = 0;
  // If the moments were `frozen`, the sums play no part in dx, and this step writes the results too.
  virtual void backward_sums(const BnSums& results, const BnBackward& problem, bool frozen) const = 0;
  // The count comes from `moments`.
  virtual void backward_apply(const Tensor& sums, const Tensor& moments, const BnBackward& problem) const = 0;
  // Both steps of a direction, for a batch in one part. They can keep the tensors on chip in between.
  virtual void forward(const Tensor& moments, const BnConclusion& conclusion,
                       const BnForward& problem) const = 0;
  virtual void backward(const BnSums& results, const Tensor& moments, const BnBackward& problem) const = 0;
  // Writes dweight, dbias and dslopes as `share` times the sums.
  virtual void parameter_gradients(const BnSums& results, const BnFunction& function, double share) const = 0;

  static const BatchNormBackend& cpu();
  static const BatchNormBackend& cuda();
};

}  // namespace ballast::detail
