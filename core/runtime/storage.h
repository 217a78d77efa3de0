#pragma once

#include <ballast/core/runtime/allocator.h>
#include <ballast/core/runtime/range_index.h>

#include <any>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

namespace ballast::detail {

struct Job;  // see deferred.cpp

// A block of memory, and what is needed to catch its misuse: who has saved which part of it for backward, and
// which in-place op has overwritten which part. Both go by range, so that disjoint views stay independent.
class Storage {
 public:
  // All who have saved one range.
  struct Readers {
    std::string op;  // the latest
    int64_t count = 0;
    int64_t writes = 0;
  };
  struct ReaderHandle {
    RangeIndex<Readers>::iterator entry;
    int64_t writes = 0;  // falls behind the entry's once the range is written
  };

  enum class Allocation { Now, AtFirstUse };

  Storage(Device device, int64_t bytes, Allocation when)
      : allocator_(Allocator::of(device)),
        block_(when == Allocation::Now ? allocator_.allocate(bytes) : Block{.bytes = bytes}) {}
  // Over another library's memory. `give_back`, which must not throw, is called when this dies.
  Storage(Device device, void* data, int64_t bytes, std::function<void()> give_back);
  ~Storage();

  bool allocated() const { return block_.data != nullptr; }
  char* data() {
    if (!allocated() && block_.bytes > 0) block_ = allocator_.allocate(block_.bytes);
    return static_cast<char*>(block_.data);
  }
  // Trades memory with a storage of the same size.
  void take_block(Storage& other) { std::swap(block_, other.block_); }
  int64_t bytes() const { return block_.bytes; }
  int pool() const { return block_.pool; }

  int64_t version();
  void note_write(Range range);

  ReaderHandle add_reader(Range range, const std::string& op);
  void remove_reader(ReaderHandle reader);
  bool intact(ReaderHandle reader);
  // The name of an op that has saved part of `range`.
  std::optional<std::string> reader(Range range);

  // A handle remembers the generation at which it was made; each overwrite starts a new one.
  int64_t generation() const { return generation_; }
  void note_overwrite(Range range, std::string op);
  // The name of an op that has overwritten part of `range` since `generation`.
  std::optional<std::string> overwriter(Range range, int64_t generation);

  // What a user has been given a pointer for. Such accesses pass no gate.
  enum class Exposure { None, Reading, Writing };
  Exposure exposure() const { return shared() ? Exposure::Writing : exposure_.load(); }
  void note_exposure(Exposure kind);

  // Whether another library holds this memory too, and may use it at any time; see core/blob.h. Nothing then
  // reuses it, and nothing that happens later, such as backward, relies on its present values.
  bool shared() const { return outside_holders > 0; }
  std::atomic<int> outside_holders = 0;
  // It is a copy that stands for memory with other strides, which a write would not reach.
  bool stands_for_blob = false;

  // One thing that was made of the contents, such as reordered filters, may be kept until the next write.
  // Nothing is kept once a user has a pointer for writing.
  template <class T>
  void keep_derived(T derived) {
    const std::lock_guard lock(mutex_);
    if (exposure() != Exposure::Writing) derived_ = std::move(derived);
  }
  template <class T>
  std::optional<T> derived() {
    const std::lock_guard lock(mutex_);
    const T* kept = std::any_cast<T>(&derived_);
    return kept != nullptr ? std::optional(*kept) : std::nullopt;
  }

  // The job that is yet to write it, and those that are yet to read it.
  std::shared_ptr<Job> maker();
  void set_maker(std::shared_ptr<Job> job);
  std::vector<std::weak_ptr<Job>> dependents();
  void add_dependent(const std::shared_ptr<Job>& job);
  void drop_dependents(const std::vector<std::weak_ptr<Job>>& done);

  // Lives as long as the storage; see autograd/detail/weight_copies.cpp.
  std::shared_ptr<void> weight_copies;

  bool abandoned = false;  // its tensor moved to other memory, so a graph that uses it is out of date
  // What in-place ops must not overwrite, so that they work on a copy. InPlaceABN does consume a leaf that is
  // not known as a parameter, since that is how its input asks for a gradient.
  std::atomic<bool> holds_leaf = false;
  // A module's or optimizer's parameter, or an output that a hook has seen.
  std::atomic<bool> precious = false;

  // Tells memory that is older than a Journal::Scope from what was made within it.
  static inline std::atomic<int64_t> epoch_now = 0;
  const int64_t epoch = epoch_now;

  // How many jobs on side streams hold this; see side_streams.h.
  unsigned streams_using = 0;
  unsigned streams_writing = 0;

 private:
  struct Overwrite {
    std::string op;
    int64_t generation;
  };

  Allocator& allocator_;
  Block block_;
  std::function<void()> give_back_;
  std::mutex mutex_;
  int64_t version_ = 0;
  std::atomic<int64_t> generation_ = 0;
  RangeIndex<Readers> readers_;
  RangeIndex<Overwrite> overwrites_;
  std::any derived_;
  std::atomic<Exposure> exposure_ = Exposure::None;
  std::atomic<bool> awaited_ = false;  // whether there is a maker, which spares most accesses the lock
  std::shared_ptr<Job> maker_;
  std::vector<std::weak_ptr<Job>> dependents_;
};

}  // namespace ballast::detail
