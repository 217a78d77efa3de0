#include <ballast/autograd/detail/random_keeper.h>
#include <ballast/autograd/detail/tape_state.h>
#include <ballast/core/base/strings.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/journal.h>
#include <ballast/core/detail/tensor_lists.h>
#include <ballast/core/math_options.h>
#include <ballast/layers/agreement.h>
#include <ballast/layers/detail/running_state.h>
#include <ballast/layers/sequential.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace ballast {

using namespace detail;

namespace {

struct Finding {
  std::string name;
  bool gradient;
  Shape shape;
  std::vector<double> values;
};
using Findings = std::vector<Finding>;

// The L2 norm of a - b. Equal infinities, and NaN in both, are no difference.
double distance_between(const std::vector<double>& a, const std::vector<double>& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) squares += (a[i] - b[i]) * (a[i] - b[i]);
  }
  return std::sqrt(squares);
}

double finite_rms(const std::vector<double>& values) {
  double squares = 0;
  for (const double value : values) squares += std::isfinite(value) ? value * value : 0;
  return std::sqrt(squares / std::max<double>(static_cast<double>(values.size()), 1));
}

// Twice the largest relative rounding error in half precision. The wide types get room for long sums.
double coarseness_of(DType dtype, bool tf32) {
  if (dtype == DType::Float64) return 0x1p-40;
  if (dtype == DType::Float32 && !tf32) return 0x1p-19;
  return dtype == DType::BFloat16 ? 0x1p-7 : 0x1p-10;
}

// Runs one module in several ways, each from the same values and random numbers.
class Trials {
 public:
  Trials(Module& module, Tensors inputs, uint64_t seed)
      : module_(module), inputs_(std::move(inputs)), seed_(seed), jitter_(seed) {}

  // The values are first rounded as `rounded` would hold them, and then moved by `jitter` of their size.
  Findings run(const TensorOptions& options, DType rounded, double jitter = 0) {
    RandomKeeper keeper;
    keeper.keep(Device::CPU);
    keeper.keep(options.device);
    random_state(options.device).copy_(random_state(Device::CPU).clone());
    Journal changes;
    Findings findings;
    std::exception_ptr error;
    const auto attempt = [&] {
      StandIns stand_ins;
      NamedTensors leaves;
      Tensors inputs;
      for (const Tensor& x : inputs_) {
        inputs.push_back(x.defined() ? present(x, options, rounded, jitter) : x);
        if (x.defined() && is_floating(x.dtype()))
          leaves.emplace_back(text("input ", inputs.size() - 1), inputs.back().requires_grad_());
      }
      for (const auto& [name, x] : module_.state()) {
        const Layout layout = x.rank() == 4 || x.rank() == 5 ? options.layout : x.layout();
        const Tensor values =
            present(x, {wide_type(options.dtype), options.device, layout}, wide_type(rounded), jitter);
        stand_ins.replace(x, values, values.options());
        if (x.requires_grad()) leaves.emplace_back(name, x);
      }
      const Journal::Scope noting(changes);
      findings = pass(inputs, leaves, jitter);
      return Tensors();
    };
    try {
      RunningState(module_).during(attempt);
    } catch (...) {
      error = std::current_exception();
    }
    changes.undo();
    keeper.restore();
    if (error) std::rethrow_exception(error);
    return findings;
  }

 private:
  Tensor present(const Tensor& x, const TensorOptions& options, DType rounded, double jitter) {
    if (!is_floating(x.dtype())) return x.to(options.device).clone();
    std::vector<double> values = x.to(rounded).to_vector();
    for (double& value : values) value *= 1 + (jitter_() % 2 == 0 ? jitter : -jitter);
    return from_values(x.shape(), values, options);
  }

  Findings pass(Tensors inputs, const NamedTensors& leaves, double jitter) {
    TapeState tape;
    tape.calls_leaf_hooks = false;
    inputs = copies_of(inputs);
    const Tensors outputs = module_.call(inputs);
    Findings findings;
    Tensors ends;
    Tensors end_gradients;
    std::mt19937_64 random(seed_ + 1);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& y = outputs[i];
      if (y.defined()) findings.push_back({text("output ", i), false, y.shape(), y.to_vector()});
      if (!tape.tracks(y)) continue;
      std::vector<double> weights(y.numel());
      for (double& weight : weights)
        weight = static_cast<double>(random() % 257) / 128 - 1;  // exact in each type
      ends.push_back(y);
      end_gradients.push_back(
          present(from_values(y.shape(), weights, {DType::Float64}), y.options(), DType::Float64, jitter));
    }
    for (const auto& [name, x] : module_.named_buffers())
      findings.push_back({"buffer " + name, false, x.shape(), x.to_vector()});
    if (ends.empty()) return findings;
    const Tensors wanted = without_names(leaves);
    const Tensors gradients = tape.gradients(ends, end_gradients, wanted);
    for (size_t i = 0; i < leaves.size(); ++i) {
      findings.push_back(
          {"the gradient of " + leaves[i].first, true, wanted[i].shape(),
           gradients[i].defined() ? gradients[i].to_vector() : std::vector<double>(wanted[i].numel())});
    }
    return findings;
  }

  Module& module_;
  Tensors inputs_;
  uint64_t seed_;
  std::mt19937_64 jitter_;
};

bool alike(const Findings& a, const Findings& b) {
  return std::ranges::equal(
      a, b, [](const Finding& x, const Finding& y) { return x.name == y.name && x.shape == y.shape; });
}

// How far each tensor may be from its exact value, as so many runs with moved values show.
std::vector<double> tolerances_for(Trials& trials, const Findings& exact, DType dtype, double coarseness,
                                   int jitters) {
  constexpr double kMargin = 4;
  double largest_gradient = 0;
  for (const Finding& finding : exact) {
    if (finding.gradient) largest_gradient = std::max(largest_gradient, finite_rms(finding.values));
  }
  std::vector<double> tolerances(exact.size());
  for (int trial = 0; trial < jitters; ++trial) {
    const int reach =
        trial < 4 ? 1 : 1 + trial % 2;  // roundings add up, and so reach kinks that one does not
    const Findings moved = trials.run({DType::Float64}, dtype, reach * coarseness);
    for (size_t i = 0; i < exact.size() && alike(moved, exact); ++i) {
      const double distance = distance_between(moved[i].values, exact[i].values);
      if (std::isfinite(distance)) tolerances[i] = std::max(tolerances[i], kMargin * distance / reach);
    }
  }
  for (size_t i = 0; i < exact.size(); ++i) {
    // A gradient that cancels to 0, as that of a bias before BN, keeps the roundings of its terms.
    double size = finite_rms(exact[i].values);
    if (exact[i].gradient && size < 1e-9 * largest_gradient) size = largest_gradient;
    tolerances[i] += kMargin * coarseness * size * std::sqrt(static_cast<double>(exact[i].values.size()));
  }
  return tolerances;
}

// The first difference, or "".
std::string disagreement(const Findings& found, const Findings& exact, const std::vector<double>& tolerances,
                         double slack) {
  if (!alike(found, exact)) return "the outputs differ in number or shape, or in whether they have gradients";
  for (size_t i = 0; i < exact.size(); ++i) {
    const double distance = distance_between(found[i].values, exact[i].values);
    if (distance <= slack * tolerances[i]) continue;
    return text(exact[i].name, " is off by ", distance, " in its L2 norm of ",
                finite_rms(exact[i].values) * std::sqrt(static_cast<double>(exact[i].values.size())),
                ", where rounding explains ", slack * tolerances[i]);
  }
  return "";
}

}  // namespace

AgreementResult check_agreement(Module& module, const Tensors& inputs, const AgreementOptions& options) {
  constexpr const char* kOp = "check_agreement";
  expect_at_least(kOp, "slack", options.slack, 0);
  expect(!options.dtypes.empty() && !options.layouts.empty(), kOp,
         "expected a type and a layout to try, got none");
  for (const DType dtype : options.dtypes)
    expect(is_floating(dtype), kOp, "expected floating-point types, got ", dtype);
  std::vector<Device> devices = options.devices;
  if (devices.empty())
    devices = cuda_available() ? std::vector{Device::CPU, Device::CUDA} : std::vector{Device::CPU};
  const bool tf32 = math_options().tf32 && std::ranges::count(devices, Device::CUDA) > 0;

  const NoGrad outside_any_tape;
  Trials trials(module, inputs, options.seed);
  std::vector<std::string> names;
  for (const DType dtype : options.dtypes) {
    const Findings exact = trials.run({DType::Float64}, dtype);
    if (std::ranges::none_of(exact, [](const Finding& finding) { return finite_rms(finding.values) > 0; }))
      return {.message = "all results are empty, zero or not finite, so there is nothing to check"};
    const double coarseness = coarseness_of(dtype, tf32);
    std::vector<double> tolerances = tolerances_for(trials, exact, dtype, coarseness, 4);
    bool thorough = false;
    for (const Device device : devices) {
      for (const Layout layout : options.layouts) {
        std::string complaint;
        try {
          const Findings found = trials.run({dtype, device, layout}, dtype);
          // A few runs may miss a kink that is near, so many are made before a layer is blamed.
          if (!disagreement(found, exact, tolerances, options.slack).empty() &&
              !std::exchange(thorough, true))
            tolerances = tolerances_for(trials, exact, dtype, coarseness, 64);
          complaint = disagreement(found, exact, tolerances, options.slack);
        } catch (const Error& error) {
          complaint = error.what();
        }
        if (!complaint.empty())
          return {.message = text("in ", dtype, " on ", device, ", ", layout, ": ", complaint)};
      }
    }
    names.clear();
    for (const Finding& finding : exact) names.push_back(finding.name);
  }
  constexpr size_t kMostNames = 12;
  const std::string compared = names.size() <= kMostNames ? list_text(names) : text(names.size(), " tensors");
  return {true, text("compared ", compared, "; in ", list_text(options.dtypes), "; on ", list_text(devices),
                     "; ", list_text(options.layouts))};
}

AgreementResult check_agreement(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs,
                                const AgreementOptions& options) {
  expect(function != nullptr, "check_agreement", "expected a function, got an empty one");
  return check_agreement(*AnyModule(function), inputs, options);
}

std::ostream& operator<<(std::ostream& out, const AgreementResult& result) {
  return out << "check_agreement " << (result.passed ? "passed: " : "failed: ") << result.message;
}

}  // namespace ballast
