#include <ballast/core/base/log.h>
#include <ballast/core/base/message.h>
#include <ballast/core/detail/lineage.h>
#include <ballast/core/runtime/recording.h>

namespace ballast::detail {
namespace {

// Threads may share a constant, and the first of them to warn clears its mark.
std::atomic_ref<Cut> mark_of(const Tensor& x) { return std::atomic_ref(impl(x).cut); }

Cut reason_for(const Tensor& x) {
  const TensorImpl& self = impl(x);
  const Cut cut = mark_of(x);
  if (cut == Cut::NeverAsked || !self.base.defined()) return cut;
  return self.base.requires_grad() && !learns(self) ? cut : Cut::None;
}

std::string explanation(Cut cut, const Tensor& x) {
  switch (cut) {
    case Cut::NeverAsked:
      return text("is the parameter '", *impl(x).name,
                  "', which does not require a gradient and will not learn; ",
                  "call requires_grad_() on it, or requires_grad_(false) if it is meant to be frozen");
    case Cut::MovedBase:
      return "is a view of a parameter that has moved since, so it holds old values and passes no gradient; "
             "make the view after Module::to()";
    case Cut::Gradient:
      return "comes from Tape::gradients(), and there is no second derivative, so no gradient flows through "
             "it; pass its detach() if it is meant as a constant";
    default:
      return text(
          "was computed from a parameter ",
          cut == Cut::FinishedTape ? "on a tape that has finished" : "while its thread had no running Tape",
          ", so no gradient flows back through it; compute it on this tape, or pass its detach() or "
          "compute it under NoGrad if it is meant as a constant");
  }
}

}  // namespace

Cut cut_after(std::string_view op, std::span<const Tensor> inputs) {
  Cut cut = Cut::None;
  for (const Tensor& x : inputs) {
    if (!x.defined()) continue;
    expect(impl(x).tape.expired(), op,
           "an input was recorded on a tape that is running in another thread, where its gradient would not "
           "arrive; use it in that thread, or pass its detach()");
    if (learns(impl(x))) {
      expect(
          RecordingScope::current() == nullptr, op,
          "a lockstep part cannot record on its caller's Tape, so a parameter would get no gradient; open a "
          "Tape in the part, or a NoGrad");
      cut = std::max(cut, Cut::NoTape);
    } else if (const Cut inherited = reason_for(x); inherited >= Cut::NoTape) {
      cut = std::max(cut, inherited);
    }
  }
  return cut;
}

void warn_if_cut(std::string_view op, const Tensor& x) {
  if (mark_of(x) == Cut::None || reason_for(x) == Cut::None) return;
  if (const Cut cut = mark_of(x).exchange(Cut::None); cut != Cut::None)
    warn_sparingly(text(op, ": an input, ", describe(x), ", ", explanation(cut, x)));
}

void warn_if_source_learns(std::string_view op, const Tensor& source) {
  const RecordingScope* scope = RecordingScope::current();
  if (scope == nullptr || scope->kind == RecordingScope::Kind::Pause) return;
  if (!learns(impl(source))) return warn_if_cut(op, source);
  warn_sparingly(
      text(op, ": is not recorded, so its source, ", describe(source),
           ", gets no gradient through it; use an op that returns a result, or pass its detach() if "
           "it is meant as a constant"));
}

void note_parameter(const Tensor& x, const std::string& name) {
  TensorImpl& self = impl(x);
  self.storage->precious = true;
  if (self.requires_grad || self.frozen || self.name || !is_floating(x.dtype())) return;
  self.name = std::make_shared<std::string>(name);
  mark_of(x) = Cut::NeverAsked;
}

Tensor derived(const char* op, const Tensor& source, const Tensor& result) {
  if (!is_floating(result.dtype())) return result;
  if (UseObserver::current != nullptr) UseObserver::current->computed({&source, 1}, {&result, 1});
  const RecordingScope* scope = RecordingScope::current();
  if (scope != nullptr && scope->kind == RecordingScope::Kind::Pause) return result;

  // A view of a parameter remembers it, so that it can pass a gradient on any later tape.
  const TensorImpl& from = impl(source);
  const bool view = from.storage == impl(result).storage;
  const Tensor base = !view ? Tensor() : from.requires_grad || from.frozen ? source : from.base;
  const bool recording = scope != nullptr && scope->recorder != nullptr;
  Tensor known = recording ? scope->recorder->record_view(op, source, result) : result;
  TensorImpl& to = impl(known);
  if (!recording && (!base.defined() || !from.tape.expired())) to.cut = cut_after(op, {&source, 1});
  if (!recording && mark_of(source) == Cut::NeverAsked) {
    to.cut = Cut::NeverAsked;
    to.name = from.name;
  }
  if (base.defined() && (recording || to.cut == Cut::None)) {
    to.base = base;
    to.cut = Cut::MovedBase;
  }
  return known;
}

}  // namespace ballast::detail
