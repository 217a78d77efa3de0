#pragma once

#include <ballast/core/data/dataset.h>
#include <ballast/core/data/shard.h>

namespace ballast {

/// For DataLoader. Unlike PyTorch's, it shuffles by default, by its own seed and not manual_seed().
struct DataLoaderOptions {
  int64_t batch = 64;  ///< over all shards
  bool shuffle = true;
  bool drop_last = false;  ///< whether an epoch leaves out a last batch that is short
  uint64_t seed = 0;
  Device device = Device::CPU;
  Layout layout = Layout::ChannelsFirst;  ///< of the inputs
  int workers = 0;                        ///< threads of its own; see below for 0
  int prefetch = 3;                       ///< batches that those make ahead
  Shard shard{};
};

/// Makes batches on several threads. For a GPU those are its own, by default num_threads() of them, and
/// batches are gathered in pinned memory and uploaded beside the running step. For the CPU it by default
/// borrows the threads that run the ops, during next(). The batches depend on the seed and the position
/// alone, not on the number of threads. The data set outlives it.
class DataLoader {
 public:
  /// Keeps a reference to `dataset`, so a temporary one is refused.
  DataLoader(const Dataset& dataset, const DataLoaderOptions& options = {});
  DataLoader(const Dataset&& dataset, const DataLoaderOptions& options = {}) = delete;
  DataLoader(DataLoader&&) noexcept;
  ~DataLoader();

  /// A short last batch counts, unless drop_last is set.
  int64_t batches_per_epoch() const;
  /// The next batch, going on into the next epoch. If a sample fails, its exception is thrown here and the
  /// position stays. It cannot be captured: copy the batch into the tensors that a Graph reads.
  Batch next();

  /// The number of batches so far, over all epochs.
  int64_t position() const { return cursor_.data<int64_t>()[1]; }
  /// Sets position(), and so which batch comes next.
  void seek(int64_t position);
  /// The seed and the position, for a Checkpoint.
  NamedTensors state() const;

  /// A range-for over the loader draws the rest of the present epoch.
  detail::BatchIterator<DataLoader> begin() { return {this, position() % batches_per_epoch()}; }
  detail::BatchIterator<DataLoader> end() { return {this, batches_per_epoch()}; }

 private:
  class Workers;
  Workers& workers() const;

  Tensor cursor_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace ballast
