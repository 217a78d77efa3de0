#include <ballast/core/runtime/storage.h>

#include <algorithm>

namespace ballast::detail {

Storage::Storage(Device device, void* data, int64_t bytes, std::function<void()> give_back)
    : outside_holders(1),
      allocator_(Allocator::of(device)),
      block_{.data = data, .bytes = bytes},
      give_back_(std::move(give_back)) {}

Storage::~Storage() { give_back_ ? give_back_() : allocator_.release(block_); }

int64_t Storage::version() {
  const std::lock_guard lock(mutex_);
  return version_;
}

void Storage::note_write(Range range) {
  const std::lock_guard lock(mutex_);
  ++version_;
  derived_.reset();
  find_overlap(readers_, range, [](auto& entry) {
    ++entry.second.writes;
    return false;
  });
}

Storage::ReaderHandle Storage::add_reader(Range range, const std::string& op) {
  const std::lock_guard lock(mutex_);
  const auto entry = readers_.try_emplace(range).first;
  entry->second.op = op;
  ++entry->second.count;
  return {entry, entry->second.writes};
}

void Storage::remove_reader(ReaderHandle reader) {
  const std::lock_guard lock(mutex_);
  if (--reader.entry->second.count == 0) readers_.erase(reader.entry);
}

bool Storage::intact(ReaderHandle reader) {
  const std::lock_guard lock(mutex_);
  return reader.writes == reader.entry->second.writes;
}

std::optional<std::string> Storage::reader(Range range) {
  const std::lock_guard lock(mutex_);
  const auto entry = find_overlap(readers_, range, [](const auto& /*any*/) { return true; });
  return entry != readers_.end() ? std::optional(entry->second.op) : std::nullopt;
}

void Storage::note_exposure(Exposure kind) {
  const std::lock_guard lock(mutex_);
  exposure_ = std::max(exposure_.load(), kind);
}

std::shared_ptr<Job> Storage::maker() {
  if (!awaited_) return nullptr;
  const std::lock_guard lock(mutex_);
  return maker_;
}

void Storage::set_maker(std::shared_ptr<Job> job) {
  const std::lock_guard lock(mutex_);
  maker_.swap(job);  // the old one may die, but not under the lock
  awaited_ = maker_ != nullptr;
}

std::vector<std::weak_ptr<Job>> Storage::dependents() {
  const std::lock_guard lock(mutex_);
  return dependents_;
}

void Storage::add_dependent(const std::shared_ptr<Job>& job) {
  const std::lock_guard lock(mutex_);
  std::erase_if(dependents_, [](const auto& other) { return other.expired(); });
  dependents_.push_back(job);
}

void Storage::drop_dependents(const std::vector<std::weak_ptr<Job>>& done) {
  const std::lock_guard lock(mutex_);
  std::erase_if(dependents_, [&](const auto& job) {
    return std::ranges::any_of(
        done, [&](const auto& one) { return !one.owner_before(job) && !job.owner_before(one); });
  });
}

void Storage::note_overwrite(Range range, std::string op) {
  const std::lock_guard lock(mutex_);
  const auto covered = [&](const auto& old) { return range.contains(old.first); };
  for (auto old = find_overlap(overwrites_, range, covered); old != overwrites_.end();
       old = find_overlap(overwrites_, range, covered))
    overwrites_.erase(old);
  overwrites_[range] = {std::move(op), ++generation_};
}

std::optional<std::string> Storage::overwriter(Range range, int64_t generation) {
  const std::lock_guard lock(mutex_);
  const auto entry =
      find_overlap(overwrites_, range, [=](const auto& old) { return old.second.generation > generation; });
  return entry != overwrites_.end() ? std::optional(entry->second.op) : std::nullopt;
}

}  // namespace ballast::detail
