#pragma once

#include <ballast/autograd/inplace_abn.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/ops/batch_norm/gradient.h>
#include <ballast/core/ops/batch_norm/moments.h>

#include <span>

// The one implementation behind every form of batch normalization.
namespace ballast::detail {

struct BnCall {
  const char* op;
  Tensors parts;
  Tensors sides;  // none, or one per part; only with the identity or ReLU
  BatchNormTensors tensors;
  bool training;
  BatchNormOptions options;
  BnFunction function;  // its scale and activation; the tensors are filled in later
  bool in_place = false;
  bool* kept_input = nullptr;  // set if an in-place call had to keep its input
};

// A function that has only its activation and slopes.
BnFunction bn_activation(Activation activation, std::optional<double> slope, const Tensor& slopes,
                         AtZero at_zero);

void check_bn_input(const char* op, const Tensor& x);
void check_bn_call(const BnCall& call);
// Where the conclusion of a call goes. It updates the running moments only if `update`.
BnConclusion bn_conclusion(const char* op, const BatchNormTensors& tensors, const BatchNormOptions& options,
                           const Tensor& stats, bool update);
// Checks, runs and records the call.
Tensors run_bn(BnCall call);

// The groups whose ranks hold the rest of the batch, the innermost first.
struct BnGroups {
  Communicator* lockstep = nullptr;
  std::shared_ptr<Communicator> ranks;

  std::vector<Communicator*> all() const;
};

// What backward needs besides tensors. A node's inputs are weight, bias, slopes, the parts, then any sides.
struct BnNode {
  enum Input { kWeight, kBias, kSlopes, kFirstPart };
  // Saved after the first three inputs; then each part's x (or out, if `invert`), mask and spare rows.
  enum Saved { kStats = kFirstPart, kMoments, kSlots, kFirstOfParts };

  BnFunction function{};
  size_t parts = 1;
  bool has_sides = false;
  bool batch_moments = false;
  bool invert = false;
  bool shared_gradients = false;
  BnGroups groups{};

  Tensors operator()(const Backward& context) const;

  // Its steps. The first also puts the parameters' gradients into `gradients`.
  static BnSums new_sums(const Backward& context, Tensors& gradients);
  // Without dout and the results.
  BnBackward problem_of(const Backward& context, size_t part) const;
  void run(BnSums sums, std::span<BnBackward> problems, const Tensor& moments) const;
  // Turns this rank's sums into those of the whole batch.
  void exchange(const BnSums& sums, const BnFunction& with) const;
};

// inplace_abn(), which also tells its layer of a switch to keep_input.
Tensors run_inplace_abn(const Tensors& parts, const BatchNormTensors& tensors, bool training,
                        const InPlaceABNOptions& options, const Tensor& slopes, bool& kept_input);

}  // namespace ballast::detail
