#include <ballast/core/detail/journal.h>
#include <ballast/core/detail/transfer.h>
#include <ballast/core/ops/copy_all.h>
#include <ballast/core/runtime/tensor_impl.h>

namespace ballast::detail {
namespace {

thread_local Journal::Scope* innermost_journal = nullptr;

// Whatever has overwritten `x`, this handle can be read.
Tensor memory_of(const Tensor& x) {
  Tensor memory = alias(x, x.shape(), x.layout());
  impl(memory).generation = INT64_MAX;
  return memory;
}

}  // namespace

Journal::Scope::Scope(Journal& journal)
    : journal_(journal), outer_(std::exchange(innermost_journal, this)), epoch_(++Storage::epoch_now) {}

Journal::Scope::~Scope() { innermost_journal = outer_; }

void Journal::note(const Tensor& x) {
  for (const Scope* scope = innermost_journal; scope != nullptr; scope = scope->outer_) {
    if (impl(x).storage->epoch < scope->epoch_) scope->journal_.add(x);
  }
}

void Journal::add(const Tensor& x) {
  // A change that the last few entries cover needs none. Looking further would make many changes quadratic.
  constexpr size_t kRecent = 8;
  for (size_t i = entries_.size() - std::min(entries_.size(), kRecent); i < entries_.size(); ++i) {
    const TensorImpl& noted = impl(entries_[i].memory);
    if (noted.storage == impl(x).storage && noted.range().contains(impl(x).range())) return;
  }
  const Entry entry{memory_of(x), empty_like(x)};
  transfer("recompute", entry.values, entry.memory);
  entries_.push_back(entry);
}

Journal Journal::present() const {
  Journal now;
  for (const Entry& entry : entries_) now.add(entry.memory);
  return now;
}

void Journal::undo() const {
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry)
    transfer("recompute", entry->memory, entry->values);
}

void Journal::undo_if(const Tensor& condition) const {
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    const Device device = entry->memory.device();
    launch(device, CopyAllIf{{entry->memory}, {entry->values}, condition.to(device)});
  }
}

}  // namespace ballast::detail
