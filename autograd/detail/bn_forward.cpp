#include <ballast/autograd/detail/bn_call.h>
#include <ballast/autograd/detail/fusion/chain.h>
#include <ballast/autograd/detail/fusion/concatenation.h>
#include <ballast/autograd/detail/fusion/norm_nodes.h>
#include <ballast/autograd/detail/fusion/rules.h>
#include <ballast/autograd/detail/inversion_check.h>
#include <ballast/autograd/detail/try_launch.h>
#include <ballast/core/base/log.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/repetition.h>
#include <ballast/core/detail/transfer.h>
#include <ballast/core/dist/detail/lockstep_group.h>
#include <ballast/core/ops/batch_norm/forward.h>
#include <ballast/core/runtime/capture.h>
#include <ballast/core/runtime/op_observer.h>

#include <algorithm>

namespace ballast::detail {
namespace {

int64_t values_per_channel(const Tensor& x) { return x.size(0) * x.shape().numel(2); }

// Decides which channels of an in-place call keep their input, and returns the rows that each part's spare
// buffer needs. Eagerly it can look at the count; a captured step must reserve the rows for whatever comes.
int64_t plan_inversion(BnCall& call) {
  const Tensor& x = call.parts[0];
  const int64_t channels = x.size(1);
  const int64_t rows = std::min(channels, std::max<int64_t>(8, channels / 16));
  const int64_t unsafe = Capture::on(x.device()) != nullptr ? rows : count_unsafe_channels(call.function, x);
  if (unsafe > 0 && unsafe <= rows) {
    call.function.slots = empty({channels}, {DType::Int32, x.device()});
    launch(x.device(),
           BnAssignSlots{empty({}, call.function.slots.options()), call.function, x.dtype(), rows});
    return rows;
  }
  if (unsafe > rows) {
    log_message(LogLevel::Warning,
                text(call.op, ": ", unsafe, " of ", channels, " channels cannot be inverted in ", x.dtype(),
                     ", and the spare buffer holds ", rows, "; switching to keep_input"));
    call.in_place = false;
    if (call.kept_input != nullptr) *call.kept_input = true;
  }
  return 0;
}

// Normalizes by the moments of the whole batch, and returns them. A deferred call has no problems yet.
Tensor measure_and_apply(const BnCall& call, const BnGroups& groups, const std::vector<BnApply>& problems,
                         std::optional<Widening>& joined) {
  const Tensor& x = call.parts[0];
  const std::vector<Communicator*> others = groups.all();
  int64_t count = 0;
  for (const Tensor& part : call.parts) count += values_per_channel(part);
  const bool strict = call.options.single_value == SingleValue::Error;
  expect(!strict || count != 1 || !others.empty(), call.op,
         "expected more than one value per channel in training, got shape ", x.shape(),
         "; SingleValue::Allow permits it");

  // Lockstep parts share their running moments, so only one of them updates.
  const bool update = call.training && Repetition::updates_allowed() &&
                      (groups.lockstep == nullptr || groups.lockstep->rank() == 0);
  const BnConclusion conclusion =
      bn_conclusion(call.op, call.tensors, call.options, call.function.stats, update);
  Tensor moments = empty({3, x.size(1)}, {DType::Float64, x.device()});
  const Tensors pieces = problems.empty() ? pieces_of(x) : Tensors();
  const bool whole = pieces.empty() && !joined;
  if (problems.empty() && whole && others.empty()) {
    defer_moments(moments, x, conclusion);
    return moments;
  }
  if (problems.size() == 1 && others.empty() &&
      try_launch(x.device(), BnJointForward{moments, conclusion, problems[0]}))
    return moments;
  if (!pieces.empty()) measure_pieces(moments, pieces, others.empty() ? &conclusion : nullptr);
  if (joined)
    launch(x.device(),
           BnMerge{moments, joined->measure(call.options.eps), others.empty() ? &conclusion : nullptr});
  for (size_t i = 0; i < call.parts.size() && whole; ++i) {
    launch(x.device(), BnMoments{moments, call.parts[i], i > 0,
                                 i + 1 == call.parts.size() && others.empty() ? &conclusion : nullptr});
  }
  for (size_t i = 0; i < others.size(); ++i) {
    launch(x.device(),
           BnMerge{moments, others[i]->all_gather(moments), i + 1 == others.size() ? &conclusion : nullptr});
  }
  // Only the device knows the total. It can be 1 only if no part has more, and then every part looks.
  if (strict && count <= 1 && !others.empty() && Capture::on(x.device()) == nullptr) synchronize(x.device());
  for (const BnApply& problem : problems) launch(problem.x.device(), problem);
  return moments;
}

// What backward will read.
struct Needs {
  bool input;
  bool mask;
};

Needs needed_later(const BnCall& call, bool batch_moments) {
  const BnFunction& f = call.function;
  const bool needs_h = batch_moments || needs_grad(f.weight);
  if (f.activation.kind == ActivationKind::Identity) return {needs_h, false};
  if (f.activation.kind == ActivationKind::Relu && (!needs_h || !call.sides.empty())) return {needs_h, true};
  return {true, false};
}

// A call that does nothing but normalize waits for what may follow it.
bool is_deferrable(const BnCall& call) {
  const BatchNormTensors& t = call.tensors;
  return call.parts.size() == 1 && call.sides.empty() && !call.in_place && call.parts[0].numel() > 0 &&
         call.function.activation.kind == ActivationKind::Identity &&
         may_defer({call.parts[0], t.weight, t.bias});
}

Tensors observe_bn(const BnCall& call) {
  const BatchNormTensors& t = call.tensors;
  const BnFunction& f = call.function;
  Tensors inputs{t.weight, t.bias, t.running_mean, t.running_var, f.slopes};
  inputs.insert(inputs.end(), call.parts.begin(), call.parts.end());
  inputs.insert(inputs.end(), call.sides.begin(), call.sides.end());
  return observe("batch_norm", inputs,
                 {{"training", call.training},
                  {"eps", call.options.eps},
                  {"absolute", f.absolute},
                  {"formula", f.activation.kind},
                  {"a", f.activation.a},
                  {"b", f.activation.b}},
                 [&] { return run_bn(call); });
}

}  // namespace

std::vector<Communicator*> BnGroups::all() const {
  std::vector<Communicator*> groups;
  if (lockstep != nullptr) groups.push_back(lockstep);
  if (ranks) groups.push_back(ranks.get());
  return groups;
}

BnConclusion bn_conclusion(const char* op, const BatchNormTensors& tensors, const BatchNormOptions& options,
                           const Tensor& stats, bool update) {
  BnConclusion conclusion{
      .stats = stats, .eps = options.eps, .refuse_single = options.single_value == SingleValue::Error};
  if (!update) return conclusion;
  for (const Tensor* state : {&tensors.running_mean, &tensors.running_var, &tensors.num_batches_tracked}) {
    if (state->defined()) expect_mutable(op, *state);
  }
  conclusion.running_mean = tensors.running_mean;
  conclusion.running_var = tensors.running_var;
  conclusion.batches = tensors.num_batches_tracked;
  conclusion.momentum = options.momentum.value_or(0);
  conclusion.cumulative = !options.momentum;
  conclusion.unbiased = options.running_variance == RunningVariance::Unbiased;
  conclusion.nan_if_empty = options.empty_batch == EmptyBatch::NaN;
  return conclusion;
}

Tensors run_bn(BnCall call) {
  if (observed()) return observe_bn(call);
  check_bn_call(call);
  const Tensor first = call.parts[0];
  const TensorOptions wide{wide_type(first.dtype()), first.device()};
  const BatchNormTensors& tensors = call.tensors;
  BnFunction& function = call.function;
  function.stats = empty({2, first.size(1)}, wide);
  function.weight =
      call.options.fixed_scale && tensors.weight.defined() ? tensors.weight.detach() : tensors.weight;
  function.bias = tensors.bias;
  function.eps = call.options.eps;

  Tensors inputs{function.weight, function.bias, function.slopes};
  inputs.insert(inputs.end(), call.parts.begin(), call.parts.end());
  inputs.insert(inputs.end(), call.sides.begin(), call.sides.end());
  const bool recording = std::count_if(inputs.begin(), inputs.end(), needs_grad) > 0;
  const int64_t spare_rows = call.in_place && recording ? plan_inversion(call) : 0;

  const bool batch_moments = call.training || !tensors.running_mean.defined();
  const Needs needs = needed_later(call, batch_moments);
  // If nothing else reads the statistics, they need no kernel of their own.
  if (!batch_moments && !recording) {
    function.running_mean = tensors.running_mean;
    function.running_var = tensors.running_var;
  }

  // Everything large is allocated before anything changes, so that running out of memory leaves no trace.
  const bool deferred = is_deferrable(call);
  std::optional<Widening> joined =
      deferred && batch_moments && !function.absolute ? take_widening(first) : std::nullopt;
  if (deferred && !joined) pieces_of(first).empty() ? settle(first) : waive(first);
  std::vector<BnApply> problems;
  for (size_t i = 0; i < call.parts.size() && !deferred; ++i) {
    const Tensor& x = call.parts[i];
    BnApply& problem = problems.emplace_back(BnApply{function, call.in_place ? x : empty_like(x), x});
    if (!call.sides.empty()) problem.side = call.sides[i].detach().to(x.layout());
    if (recording && needs.mask) launch(x.device(), BnMakeMask{problem.mask, x});
    if (spare_rows > 0) problem.function.spare = empty({spare_rows, values_per_channel(x)}, x.options());
  }

  const BnGroups groups{batch_moments ? lockstep_group() : nullptr,
                        call.training ? call.options.communicator : nullptr};
  const Tensor moments = batch_moments ? measure_and_apply(call, groups, problems, joined) : Tensor();
  if (!batch_moments) {
    if (recording)
      launch(wide.device,
             BnStatsFromRunning{function.stats, tensors.running_mean, tensors.running_var, function.eps});
    for (const BnApply& problem : problems) launch(problem.x.device(), problem);
  }

  Tensors outputs;
  Tensors saved{function.weight, function.bias, function.slopes, function.stats, moments, function.slots};
  for (const BnApply& problem : problems) {
    outputs.push_back(call.in_place ? overwritten(call.op, problem.x) : problem.out);
    const Tensor mask = needs.mask && !problem.mask.defined() ? problem.out : problem.mask;
    saved.insert(saved.end(), {call.in_place ? outputs.back()
                               : needs.input ? problem.x
                                             : Tensor(),
                               mask, problem.function.spare});
  }
  std::optional<Chain> chain;
  if (deferred) {
    chain.emplace(call.op, BnApply{function, {}, joined ? unallocated_like(first) : first},
                  recording && needs.input);
    chain->joined = joined;
    owe(outputs.emplace_back(defer_chain(*chain, first)));
    saved.insert(saved.end(), {joined        ? defer_widening(joined->for_later(), first)
                               : needs.input ? first
                                             : Tensor(),
                               {},
                               {}});
  }
  BnFunction& f = function;
  for (Tensor* held : {&f.weight, &f.bias, &f.slopes, &f.stats, &f.slots}) *held = {};
  const BnNode node{function,      call.parts.size(), !call.sides.empty(),
                    batch_moments, call.in_place,     call.options.part_gradients == PartGradients::Shared,
                    groups};
  return record_many(call.op, inputs, outputs, saved,
                     chain ? BackwardFunction(NormNode{node, chain->serial}) : node);
}

}  // namespace ballast::detail
