#include <ballast/autograd/arithmetic.h>
#include <ballast/autograd/detail/anomaly.h>
#include <ballast/autograd/detail/tape_state.h>
#include <ballast/core/base/log.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/lineage.h>
#include <ballast/core/detail/transfer.h>
#include <ballast/core/runtime/deferred.h>

#include <algorithm>

namespace ballast::detail {
namespace {

// A view is a stretch of its source's memory, and its gradient the same stretch of the source's gradient.
// Adding it there in place keeps the cost of reading many rows of one tensor linear.
BackwardFunction view_backward(const Shape& shape, Layout layout, int64_t offset) {
  return [shape, layout, offset](const Backward& c) {
    const Tensor& dy = c.grad();
    if (dy.numel() == shape.numel()) return Tensors{alias(dy, shape, layout)};
    const Tensor& partial = TapeState::partial_gradient(c, 0);
    const Tensor dx = partial.defined() ? partial : zeros(shape, {dy.dtype(), dy.device(), layout});
    alias(dx, dy.shape(), dy.layout(), offset).add_(dy);
    return Tensors{partial.defined() ? Tensor() : dx};
  };
}

int64_t offset_in(const Tensor& source, const Tensor& view) {
  return (impl(view).offset - impl(source).offset) / size_of(view.dtype());
}

}  // namespace

SavedTensor::SavedTensor(const std::string& op, const Tensor& x) {
  if (!x.defined()) return;
  expect_tensor(op, "a saved tensor", x);
  // A write by another library would go unseen, so what it holds is kept as a copy.
  const Tensor kept = impl(x).storage->shared() ? empty_like(x) : x;
  if (!kept.is(x)) transfer(op, kept, x);
  const TensorImpl& self = impl(kept);
  storage_ = self.storage;
  offset_ = self.offset;
  generation_ = self.generation;
  shape_ = self.shape;
  options_ = self.options;
  reader_ = storage_->add_reader(self.range(), op);
}

SavedTensor::~SavedTensor() {
  if (storage_) storage_->remove_reader(reader_);
}

Tensor SavedTensor::tensor() const {
  Tensor x = tensor_over(storage_, offset_, shape_, options_);
  if (x.defined()) impl(x).generation = generation_;
  return x;
}

bool SavedTensor::intact() const { return !storage_ || storage_->intact(reader_); }

void accumulate(Tensor& total, Tensor more) {
  if (!total.defined()) {
    total = std::move(more);
  } else if (sole_owner(total)) {
    total.add_(more);
  } else {
    total = sole_owner(more) ? more.add_(total) : total + more;
  }
}

TapeState::~TapeState() {
  const bool abandoned = running_ != nullptr;
  finish();
  if (!abandoned) return;
  try {
    for (const auto& action : on_abandon) action();
  } catch (const std::exception& error) {
    log_message(LogLevel::Error, error.what());
  }
}

TapeState* TapeState::recording() {
  const RecordingScope* scope = RecordingScope::current();
  return scope != nullptr ? static_cast<TapeState*>(scope->recorder) : nullptr;
}

TapeState* TapeState::owner_of(const Tensor& x) {
  const auto owner = impl(x).tape.lock();
  return owner ? *static_cast<TapeState**>(owner.get()) : nullptr;
}

bool TapeState::tracks(const Tensor& x) const {
  if (!x.defined() || !running_) return false;
  const TensorImpl& self = impl(x);
  if (self.tape.expired()) return learns(self);
  expect(!self.tape.owner_before(running_) && !running_.owner_before(self.tape), "Tape",
         "an input was recorded on another running tape, where its gradient would not arrive; pass its "
         "detach()");
  return true;
}

Tensors TapeState::leaves() const {
  Tensors found;
  for (const Slot& slot : slots_) {
    if (slot.leaf.defined()) found.push_back(slot.leaf);
  }
  return found;
}

// A leaf gets its slot just before the outputs of its first reader. So when backward has passed that node and
// drops the slots down to there, the leaf's gradient is complete.
int64_t TapeState::slot_of(const Tensor& x) {
  if (!tracks(x)) return kConstant;
  if (!impl(x).tape.expired()) return impl(x).slot;
  if (const auto entry = leaf_slots_.find(&impl(x)); entry != leaf_slots_.end()) return entry->second;
  if (!x.requires_grad()) return slot_of_view(x);
  slots_.push_back({x.shape(), x.options(), x});
  return leaf_slots_[&impl(x)] = std::ssize(slots_) - 1;
}

// A view of a leaf that was made before this tape is recorded at its first use.
int64_t TapeState::slot_of_view(const Tensor& view) {
  const Tensor& base = impl(view).base;
  const int64_t input = slot_of(base);
  const int64_t slot = std::ssize(slots_);
  slots_.push_back({view.shape(), view.options()});
  nodes_.push_back({"view",
                    {input},
                    slot,
                    1,
                    TracePlace::here(),
                    {},
                    view_backward(base.shape(), base.layout(), offset_in(base, view))});
  views_[slot] = view;
  return leaf_slots_[&impl(view)] = slot;
}

void TapeState::record(const std::string& op, const Tensors& inputs, std::span<Tensor> outputs,
                       const Tensors& saved, BackwardFunction backward) {
  bool any = false;
  for (const Tensor& x : inputs) {
    any = tracks(x) || any;
    if (x.defined() && impl(x).tape.expired()) warn_if_cut(op, x);
  }
  if (!any) return;
  expect(backward != nullptr, op, "expected a backward function, got an empty one");
  for (const Tensor& output : outputs) expect_floating(op, "output", output);
  Node node{op, {}, 0, static_cast<int32_t>(outputs.size()), TracePlace::here(), {}, std::move(backward)};
  node.saved.reserve(saved.size());
  for (const Tensor& x : saved) node.saved.emplace_back(op, x);
  node.inputs.reserve(inputs.size());
  for (const Tensor& x : inputs) node.inputs.push_back(slot_of(x));
  node.first_output = std::ssize(slots_);
  for (Tensor& output : outputs) {
    // A handle of its own, in case the op returned one of its inputs.
    output = alias(output, output.shape(), output.layout());
    TensorImpl& self = impl(output);
    self.tape = running_;
    self.slot = std::ssize(slots_);
    self.cut = Cut::FinishedTape;
    slots_.push_back({self.shape, self.options});
  }
  nodes_.push_back(std::move(node));
}

Tensor TapeState::record_view(const char* op, const Tensor& source, const Tensor& result) {
  BackwardFunction backward;
  const bool view = impl(source).storage == impl(result).storage;
  if (view) {
    backward = view_backward(source.shape(), source.layout(), offset_in(source, result));
  } else {
    backward = [options = source.options()](const Backward& c) { return Tensors{c.grad().to(options)}; };
  }
  Tensor known = result;
  record(op, {source}, {&known, 1}, {}, std::move(backward));
  if (view && !known.is(result)) windows_[impl(known).slot] = {slot_of(source), offset_in(source, result)};
  return known;
}

// The gradient of a part of a view goes straight to the tensor behind that view, unless someone watches the
// view. Otherwise `x.reshape(shape).rows(i, 1)` in a loop would fill a whole gradient for each row.
void TapeState::skip_outer_views(Node& node) const {
  const auto own = windows_.find(node.first_output);
  if (own == windows_.end() ||
      slots_[node.first_output].shape.numel() == slots_[own->second.source].shape.numel())
    return;
  auto [source, offset] = own->second;
  for (auto outer = windows_.find(source);
       outer != windows_.end() && !hooks_.contains(source) && !kept_.contains(source);
       outer = windows_.find(source)) {
    source = outer->second.source;
    offset += outer->second.offset;
  }
  node.inputs = {source};
  node.backward = view_backward(slots_[source].shape, slots_[source].options.layout, offset);
}

void TapeState::add_hook(const Tensor& x, const std::shared_ptr<GradientHook>& hook) {
  hooks_[slot_of(x)].emplace_back(hook);
}

void TapeState::expect_running(const char* op) const {
  expect(running_ != nullptr, op, "this tape has already run backward; open a new Tape for each pass");
}

void TapeState::check_ready(const Tensors& outputs, const Tensors& gradients) const {
  expect_running("backward");
  expect(outputs.size() == gradients.size(), "backward", "expected one gradient for each of the ",
         outputs.size(), " outputs, got ", gradients.size());
  bool any = false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    expect(outputs[i].defined(), "backward", "expected an output, got an undefined tensor");
    expect_matches("backward", "the gradient", gradients[i], outputs[i].shape(), outputs[i].dtype(),
                   outputs[i].device());
    any = tracks(outputs[i]) || any;
  }
  expect(any, "backward",
         "the output was not computed on this tape from any tensor that requires a gradient");
  for (const Tensor& output : outputs) {
    if (impl(output).tape.expired()) warn_if_cut("backward", output);
  }
  for (const Node& node : nodes_) {
    for (const SavedTensor& saved : node.saved) {
      if (saved.intact()) continue;
      fail("backward", "a ", describe(saved.tensor()), " tensor that ", node.op,
           " saved has been written to since");
    }
  }
}

void TapeState::add_gradient(int64_t slot, Tensor gradient) {
  if (gradient.layout() != slots_[slot].options.layout) gradient = gradient.to(slots_[slot].options.layout);
  accumulate(slots_[slot].gradient, std::move(gradient));
}

void TapeState::call_hooks(int64_t slot, const std::vector<std::weak_ptr<void>>& hooks) {
  Slot& place = slots_[slot];
  for (const auto& entry : std::vector(hooks)) {  // a hook may add another
    const auto hook = std::static_pointer_cast<GradientHook>(entry.lock());
    if (!hook) continue;
    if (!sole_owner(place.gradient)) place.gradient = place.gradient.clone();  // the hook may write to it
    (*hook)(place.gradient);
    expect_matches("on_gradient", "the hook's result", place.gradient, place.shape, place.options.dtype,
                   place.options.device);
    place.gradient = place.gradient.detach().to(place.options.layout);
  }
}

// Call once nothing more will be added to a slot's gradient.
void TapeState::complete(int64_t slot) {
  if (!slots_[slot].gradient.defined()) return;
  if (const Tensor& leaf = slots_[slot].leaf; leaf.defined() && calls_leaf_hooks)
    call_hooks(slot, impl(leaf).hooks);
  if (const auto view = views_.find(slot); view != views_.end()) call_hooks(slot, impl(view->second).hooks);
  if (const auto hooks = hooks_.find(slot); hooks != hooks_.end()) call_hooks(slot, hooks->second);
  if (const auto kept = kept_.find(slot); kept != kept_.end()) kept->second = slots_[slot].gradient;
}

// Takes the node by value: what it saved is released on return, before the results are added up to the slots
// that it leaves in `inputs`.
Tensors TapeState::call(Node node, std::vector<int64_t>& inputs) {
  for (int64_t i = 0; i < node.outputs; ++i) complete(node.first_output + i);
  const auto first = slots_.begin() + node.first_output;
  if (std::none_of(first, first + node.outputs, [](const Slot& slot) { return slot.gradient.defined(); }))
    return {};
  if (!windows_.empty()) skip_outer_views(node);
  Backward context;
  for (auto slot = first; slot != first + node.outputs; ++slot) {
    context.grads_.push_back(slot->gradient.defined() ? std::move(slot->gradient)
                                                      : zeros(slot->shape, slot->options));
    context.owned_.push_back(sole_owner(context.grads_.back()));
  }
  context.saved_.reserve(node.saved.size());
  context.partials_.reserve(node.inputs.size());
  for (const SavedTensor& saved : node.saved) context.saved_.push_back(saved.tensor());
  for (const int64_t input : node.inputs) {
    context.needs_.push_back(input != kConstant);
    const bool open =
        input != kConstant && slots_[input].gradient.defined() && sole_owner(slots_[input].gradient);
    context.partials_.push_back(open ? slots_[input].gradient : Tensor());
  }
  Tensors results = node.backward(context);
  expect(results.size() == node.inputs.size(), node.op, "expected its backward to return ",
         node.inputs.size(), " gradients, got ", results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.inputs[i] == kConstant) results[i] = {};
    if (!results[i].defined()) continue;
    const Slot& slot = slots_[node.inputs[i]];
    expect_matches(node.op, "the gradient from its backward", results[i], slot.shape, slot.options.dtype,
                   slot.options.device);
  }
  check_anomaly(node.op, "gradient from its backward", results, context.grads_);
  inputs = std::move(node.inputs);
  return results;
}

void TapeState::run(const Tensors& outputs, const Tensors& gradients, const Delivery& deliver) {
  check_ready(outputs, gradients);
  const NoGrad paused;
  settle_owed();
  const auto drop_slots_from = [&](int64_t first) {
    for (; static_cast<int64_t>(slots_.size()) > first; slots_.pop_back()) {
      if (!slots_.back().leaf.defined()) continue;
      complete(std::ssize(slots_) - 1);
      settle(slots_.back().gradient);
      deliver(slots_.back().leaf, std::move(slots_.back().gradient));
    }
  };
  try {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (tracks(outputs[i])) add_gradient(slot_of(outputs[i]), gradients[i].detach());
    }
    running_.reset();
    scope_.reset();
    std::vector<int64_t> inputs;
    // A fused PReLU's slopes get their gradient from the norm before it, so they are delivered one node
    // later. That holds fused or not, since all ranks must exchange their gradients in one order.
    for (bool waits = false; !nodes_.empty(); nodes_.pop_back()) {
      if (!waits) drop_slots_from(nodes_.back().first_output + nodes_.back().outputs);
      waits = nodes_.back().op == "prelu" || (waits && nodes_.back().op == "add");
      const TraceScope traced(TraceScope::Backward{nodes_.back().op, nodes_.back().place});
      Tensors results = call(std::move(nodes_.back()), inputs);
      for (size_t i = 0; i < results.size(); ++i) {
        if (results[i].defined()) add_gradient(inputs[i], std::move(results[i]));
      }
    }
    drop_slots_from(0);
  } catch (...) {
    finish();
    throw;
  }
  finish();
}

Tensors TapeState::gradients(const Tensors& outputs, const Tensors& output_gradients, const Tensors& wanted) {
  expect_running("gradients");
  for (const Tensor& x : wanted) {
    expect(tracks(x), "gradients", "expected leaves that require a gradient or results of this tape, got ",
           x.defined() ? "a constant, " : "", describe(x),
           "; ops are recorded only after a leaf that requires one");
  }
  Tensors found;
  std::vector<int64_t> slots;
  for (const Tensor& x : wanted) slots.push_back(slot_of(x));
  for (const int64_t slot : slots) kept_[slot];
  run(outputs, output_gradients, [](const Tensor& /*leaf*/, const Tensor& /*gradient*/) {});
  for (const int64_t slot : slots) found.push_back(kept_[slot]);
  kept_.clear();
  return found;
}

void TapeState::finish() {
  scope_.reset();
  running_.reset();
  nodes_.clear();
  slots_.clear();
  leaf_slots_.clear();
  views_.clear();
  windows_.clear();
  hooks_.clear();
}

}  // namespace ballast::detail
