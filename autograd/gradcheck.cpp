#include <ballast/autograd/detail/gradient_probe.h>
#include <ballast/autograd/gradcheck.h>
#include <ballast/autograd/tape.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/repetition.h>

#include <array>
#include <cmath>

namespace ballast {

using namespace detail;

namespace {

// Puts the random numbers of the leaves' devices back as they were.
class RandomStateKeeper {
 public:
  explicit RandomStateKeeper(const NamedTensors& leaves) {
    for (const auto& [name, leaf] : leaves)
      states_.at(static_cast<size_t>(leaf.device())) = random_state(leaf.device()).clone();
  }

  void restore() const {
    for (const Tensor& state : states_) {
      if (state.defined()) random_state(state.device()).copy_(state);
    }
  }

 private:
  std::array<Tensor, 2> states_;
};

// Moves every leaf by far more than a probe's step, so that none is left on a kink.
void nudge(const NamedTensors& leaves, double step, std::mt19937_64& random) {
  for (const auto& [name, leaf] : leaves) {
    std::vector<double> values = leaf.to_vector();
    for (double& value : values) {
      const double draw = std::uniform_real_distribution(-1.0, 1.0)(random);
      const double move = 500 * step * (draw + std::copysign(1.0, draw));
      value += value != 0 && std::abs(value) < std::abs(move) ? std::copysign(move, value)
                                                              : move;  // keeps its sign
    }
    leaf.copy_(from_values(leaf.shape(), values, {DType::Float64}));
  }
}

}  // namespace

GradcheckResult detail::check_gradients(const std::function<Tensor()>& evaluate, const NamedTensors& leaves,
                                        const GradcheckOptions& options) {
  expect(options.step > 0 && std::isfinite(options.step), "gradcheck", "expected a finite step above 0, got ",
         options.step);
  expect_at_least("gradcheck", "rtol", options.rtol, 0);
  expect_at_least("gradcheck", "atol", options.atol, 0);
  int64_t elements = 0;
  for (const auto& [name, leaf] : leaves) elements += leaf.numel();
  if (elements == 0) return {.message = "no input has floating-point elements, so there is nothing to check"};

  const RandomStateKeeper keeper(leaves);
  Tensors keys;
  bool first = true;
  const auto repeatable = [&] {
    const Repetition scope(
        std::exchange(first, false) ? Repetition::Run::FirstWithoutUpdates : Repetition::Run::Repeat, keys);
    return evaluate();
  };
  std::mt19937_64 random(options.seed);
  GradcheckResult result = GradientProbe(repeatable, leaves, options, random).run(true);
  if (const int64_t kinks = result.kinks; result.passed && kinks > 0) {
    // The derivative on a kink is a convention. What can be checked is a point beside it.
    nudge(leaves, options.step, random);
    result = GradientProbe(repeatable, leaves, options, random).run(false);
    if (result.passed && result.kinks > 1 + elements / 100) {
      result = {.message =
                    "the function has kinks or jumps wherever it was probed, so too little could be checked"};
    }
    if (!result.passed) result.message += "; the input was moved slightly, off a kink";
    result.kinks = kinks;
  }
  keeper.restore();
  if (result.passed) result.message = text("the gradients of ", elements, " elements agree");
  return result;
}

GradcheckResult gradcheck(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs,
                          const GradcheckOptions& options) {
  const NoGrad outside_any_tape;
  Tensors originals = inputs;
  NamedTensors leaves;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined() || !is_floating(inputs[i].dtype())) continue;
    originals[i] = inputs[i].to(DType::Float64).clone().requires_grad_();
    leaves.emplace_back(text("input ", i), originals[i]);
  }
  const auto evaluate = [&] {
    Tensors copies;
    for (const Tensor& original : originals)
      copies.push_back(original.defined() ? original.clone() : original);
    return function(copies);
  };
  return check_gradients(evaluate, leaves, options);
}

GradcheckResult gradcheck(const std::function<Tensor(const Tensor&)>& function, const Tensor& input,
                          const GradcheckOptions& options) {
  return gradcheck([&](const Tensors& inputs) { return function(inputs[0]); }, Tensors{input}, options);
}

std::ostream& operator<<(std::ostream& out, const GradcheckResult& result) {
  return out << "gradcheck " << (result.passed ? "passed: " : "failed: ") << result.message;
}

}  // namespace ballast
