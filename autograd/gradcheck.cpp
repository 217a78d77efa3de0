#include <ballast/autograd/detail/gradient_probe.h>
#include <ballast/autograd/detail/parameter_search.h>
#include <ballast/autograd/detail/random_keeper.h>
#include <ballast/autograd/detail/stand_ins.h>
#include <ballast/autograd/detail/tape_state.h>
#include <ballast/autograd/gradcheck.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/journal.h>
#include <ballast/core/detail/repetition.h>
#include <ballast/core/detail/tensor_lists.h>

#include <algorithm>
#include <cmath>
#include <optional>

namespace ballast {

using namespace detail;

namespace {

// Calls a function as if each call were the first: with the same random numbers, and after undoing what the
// last one changed in place.
class Repeater {
 public:
  Repeater(const GradcheckSubject& subject, const NamedTensors& leaves) : subject_(subject) {
    for (const auto& [name, leaf] : leaves) random_.keep(leaf.device());
    for (const Tensor& x : subject.inputs) {
      if (x.defined()) random_.keep(x.device());
    }
  }

  Tensors operator()() {
    std::exchange(changes_, {}).undo();
    const Tensors copies = copies_of(subject_.inputs);
    using Run = Repetition::Run;
    const Repetition scope(std::exchange(first_, false) ? Run::FirstWithoutUpdates : Run::Repeat, keys_);
    Tensors outputs;
    {
      const Journal::Scope noting(changes_);
      outputs = subject_.function(copies);
    }
    // Backward will read what the call left. Otherwise it is undone now, before a probe moves a parameter.
    if (changes_.empty() || TapeState::recording() != nullptr) return outputs;
    outputs = copies_of(outputs);
    std::exchange(changes_, {}).undo();
    return outputs;
  }

  // Calls f, which makes such calls, and then leaves all as it was.
  void during(const std::function<void()>& f) {
    std::exception_ptr error;
    try {
      f();
    } catch (...) {
      error = std::current_exception();
    }
    std::exchange(changes_, {}).undo();
    random_.restore();
    if (error) std::rethrow_exception(error);
  }

 private:
  const GradcheckSubject& subject_;
  RandomKeeper random_;
  Tensors keys_;
  Journal changes_;
  bool first_ = true;
};

// Returns whether any of a module's tensors needed a float64 stand-in. Those of a module that is gone need
// none.
bool widen_all(const NamedTensors& state, StandIns& precise) {
  bool any = false;
  for (const auto& [name, x] : state) {
    if (x.dtype() != DType::Float32 || TensorAccess::handle(x).use_count() == 1) continue;
    precise.replace(x, x, {DType::Float64, x.device(), x.layout()});
    any = true;
  }
  return any;
}

// A float32 module refuses float64 input, so after an error those that were called are widened for another
// try.
TouchedParameters search_function(const GradcheckSubject& subject, const NamedTensors& leaves,
                                  StandIns& precise, NamedTensors& module_state) {
  constexpr int kMostTries = 1000;  // a function may make new modules in each call
  for (int tries = 1;; ++tries, module_state.clear()) {
    try {
      Repeater call(subject, leaves);
      TouchedParameters touched;
      call.during([&] { touched = find_parameters(std::ref(call), leaves, module_state); });
      return touched;
    } catch (const Error&) {
      if (tries == kMostTries || !widen_all(module_state, precise)) throw;
    }
  }
}

// Adds the parameters that the function uses and nobody listed. Those in float32 get float64 stand-ins,
// unless the function cannot work with them.
void add_touched(GradcheckSubject& subject, NamedTensors& leaves, StandIns& modules,
                 std::optional<StandIns>& precise) {
  NamedTensors module_state;
  const TouchedParameters touched = search_function(subject, leaves, modules, module_state);
  auto name_of = [&, count = 0](const Tensor& x) mutable {
    const auto named = std::find_if(module_state.begin(), module_state.end(),
                                    [&](const auto& entry) { return entry.second.is(x); });
    return named != module_state.end() ? named->first : text("captured parameter ", count++, " ", x.shape());
  };
  Repeater call(subject, leaves);
  bool widened = false;
  precise.emplace();
  for (const Tensor& x : touched.differentiated) {
    widened = widened || x.dtype() != DType::Float64;
    precise->widen(x, x.device());
  }
  try {
    if (widened) call.during(std::ref(call));
  } catch (const Error&) {
    precise.emplace();
    for (const Tensor& x : touched.differentiated) {
      if (x.dtype() == DType::Float64) precise->widen(x, x.device());
    }
  }
  for (const Tensor& x : touched.differentiated) {
    if (x.dtype() == DType::Float64) {
      leaves.emplace_back(name_of(x), x);
    } else {
      subject.unchecked.push_back(name_of(x) + " (the function fails with it in float64)");
    }
  }
  for (const Tensor& x : touched.constant) subject.unchecked.push_back(name_of(x) + " (it is detached)");
}

std::string report(const GradientProbe& probe, const NamedTensors& leaves,
                   std::vector<std::string> unchecked) {
  int64_t total = 0;
  std::string parts;
  for (size_t i = 0; i < leaves.size(); ++i) {
    const auto& [name, x] = leaves[i];
    const int64_t count = probe.checked(i);
    total += count;
    if (count == 0) {
      unchecked.push_back(name + " (it does not affect the output)");
    } else {
      parts += text(parts.empty() ? ": " : ", ", name, " (", count,
                    count < x.numel() ? text(" of ", x.numel()) : "", ")");
    }
  }
  for (const std::string& name : unchecked)
    parts += (&name == unchecked.data() ? "; not checked: " : ", ") + name;
  return text("the gradients of ", total, " elements agree", parts);
}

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

GradcheckResult probe_beside_kinks(const std::function<Tensors()>& evaluate, const NamedTensors& leaves,
                                   const std::vector<std::string>& unchecked,
                                   const GradcheckOptions& options) {
  int64_t elements = 0;
  for (const auto& [name, leaf] : leaves) elements += leaf.numel();
  if (elements == 0) return {.message = "no input has floating-point elements, so there is nothing to check"};

  std::mt19937_64 random(options.seed);
  std::optional<GradientProbe> probe(std::in_place, evaluate, leaves, options, random);
  GradcheckResult result = probe->run(true);
  if (const int64_t kinks = result.kinks; result.passed && kinks > 0) {
    // The derivative on a kink is a convention. What can be checked is a point beside it.
    nudge(leaves, options.step, random);
    result = probe.emplace(evaluate, leaves, options, random).run(false);
    if (result.passed && result.kinks > 1 + elements / 100) {
      result = {.message =
                    "the function has kinks or jumps wherever it was probed, so too little could be checked"};
    }
    if (!result.passed) result.message += "; the input was moved slightly, off a kink";
    result.kinks = kinks;
  }
  if (result.passed) result.message = report(*probe, leaves, unchecked);
  return result;
}

}  // namespace

GradcheckResult detail::check_gradients(GradcheckSubject subject, const GradcheckOptions& options) {
  expect(options.step > 0 && std::isfinite(options.step), "gradcheck", "expected a finite step above 0, got ",
         options.step);
  expect_at_least("gradcheck", "rtol", options.rtol, 0);
  expect_at_least("gradcheck", "atol", options.atol, 0);
  const NoGrad outside_any_tape;
  NamedTensors leaves;
  for (size_t i = 0; i < subject.inputs.size(); ++i) {
    Tensor& x = subject.inputs[i];
    if (!x.defined() || !is_floating(x.dtype())) continue;
    x = x.to(DType::Float64).clone().requires_grad_();
    leaves.emplace_back(subject.inputs.size() == 1 ? subject.lone_input : text("input ", i), x);
  }
  leaves.insert(leaves.end(), subject.parameters.begin(), subject.parameters.end());
  StandIns modules;
  std::optional<StandIns> precise;
  add_touched(subject, leaves, modules, precise);

  Repeater call(subject, leaves);
  GradcheckResult result;
  call.during([&] { result = probe_beside_kinks(std::ref(call), leaves, subject.unchecked, options); });
  return result;
}

GradcheckResult gradcheck(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs,
                          const GradcheckOptions& options) {
  expect(function != nullptr, "gradcheck", "expected a function, got an empty one");
  return check_gradients({function, inputs}, options);
}

GradcheckResult gradcheck(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs,
                          const GradcheckOptions& options) {
  expect(function != nullptr, "gradcheck", "expected a function, got an empty one");
  return check_gradients({[&](const Tensors& in) { return Tensors{function(in)}; }, inputs}, options);
}

GradcheckResult gradcheck(const std::function<Tensors(const Tensor&)>& function, const Tensor& input,
                          const GradcheckOptions& options) {
  expect(function != nullptr, "gradcheck", "expected a function, got an empty one");
  return check_gradients({[&](const Tensors& in) { return function(in[0]); }, {input}}, options);
}

GradcheckResult gradcheck(const std::function<Tensor(const Tensor&)>& function, const Tensor& input,
                          const GradcheckOptions& options) {
  expect(function != nullptr, "gradcheck", "expected a function, got an empty one");
  return check_gradients({[&](const Tensors& in) { return Tensors{function(in[0])}; }, {input}}, options);
}

std::ostream& operator<<(std::ostream& out, const GradcheckResult& result) {
  return out << "gradcheck " << (result.passed ? "passed: " : "failed: ") << result.message;
}

}  // namespace ballast
