#include <ballast/core/base/parallel.h>
#include <ballast/core/data/data_loader.h>
#include <ballast/core/data/detail/cursor_state.h>
#include <ballast/core/data/detail/shard_check.h>
#include <ballast/core/data/detail/waiting_picture.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/no_grad.h>
#include <ballast/core/runtime/capture.h>
#include <ballast/core/runtime/launch_count.h>
#include <ballast/core/runtime/runtime.h>
#include <ballast/core/runtime/trace.h>
#include <ballast/core/threads.h>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace ballast {

using namespace detail;

constexpr const char* kDataLoader = "DataLoader";

// Workers take single samples in order, so that even the first batch is made by all of them. Batch p is
// gathered in slot p % prefetch, which is free once batch p - prefetch has been taken. Where the CPU also
// trains, making batches ahead would only take cores from that, so the pool's threads make each in its turn.
// A batch with pictures for the GPU goes on to a decoder's thread, which mostly waits for the GPU.
class DataLoader::Workers {
 public:
  Workers(const Dataset& dataset, const DataLoaderOptions& loader_options)
      : options(loader_options),
        size(dataset.size()),
        per_epoch(options.drop_last ? size / options.batch : (size - 1) / options.batch + 1),
        dataset_(dataset),
        on_pool_(options.workers == 0 && options.device == Device::CPU),
        slots_(on_pool_ ? 1 : options.prefetch),
        decoders_(decodes_pictures(options.device) ? std::min(options.prefetch, kPictureDecoders) : 0) {}

  ~Workers() { stop(); }

  // A child of fork() has the record of the threads, and whatever they had locked, but not the threads.
  bool left_in_parent() const { return !threads_.empty() && process_ != getpid(); }

  Batch take(uint64_t seed, int64_t position) {
    expect(!left_in_parent(), kDataLoader,
           "its threads were started before fork(), and are not in this process; make a new loader here");
    if (threads_.empty() || seed != seed_ || position != taken_) start(seed, position);
    if (on_pool_) work_on_pool();
    Slot& slot = slots_[position % slots_.size()];
    std::unique_lock lock(mutex_);
    ready_.wait(lock, [&] { return slot.complete; });
    lock.unlock();
    if (slot.error) {
      stop();
      std::rethrow_exception(slot.error);
    }
    const int64_t count = span(position).second;
    PictureBatch* decoded = slot.has_pictures() ? slot.decoded.get() : nullptr;
    Batch batch{slot.columns[0].deliver(count, options.device, decoded).to(options.layout),
                slot.columns[1].deliver(count, options.device)};
    lock.lock();
    slot.clear();
    ++taken_;
    room_.notify_all();
    return batch;
  }

  const DataLoaderOptions options;
  const int64_t size;
  const int64_t per_epoch;

 private:
  // The inputs or the targets of a batch.
  struct Column {
    Tensor model;  // the first to arrive, which the others must be like
    std::unique_ptr<Staging> staging;
    // Freeing one would wait for the GPU, and so break a capture.
    std::vector<std::unique_ptr<Staging>> outgrown;
    int64_t capacity = 0;

    void upload(int64_t count) const {
      if (model.defined()) staging->upload(count * model.nbytes());
    }

    Tensor deliver(int64_t count, Device device, PictureBatch* decoded = nullptr) const {
      if (!model.defined()) return {};
      Shape shape = model.shape();
      shape.insert(shape.begin(), count);
      Tensor result = empty(shape, {model.dtype(), device});
      const TraceScope scope("DataLoader");
      const TracedKernel traced(device, "Deliver");
      void* target = write_bytes(result);
      decoded != nullptr ? decoded->deliver(target, result.nbytes())
                         : staging->deliver(target, result.nbytes());
      return result;
    }
  };

  struct Slot {
    std::array<Column, 2> columns;
    std::vector<std::shared_ptr<const WaitingPicture>> pictures;  // null for an input that is in its column
    std::unique_ptr<PictureBatch> decoded;
    int64_t model_index = -1;
    int64_t finished = 0;
    bool complete = false;
    std::exception_ptr error;
    int64_t error_place = 0;  // the earliest, so that the message does not depend on the threads

    bool has_pictures() const {
      return std::ranges::any_of(pictures, [](const auto& picture) { return picture != nullptr; });
    }

    void clear() {
      model_index = -1;
      finished = 0;
      complete = false;
      error = nullptr;
    }
  };

  // This shard's first place in its epoch's order, and its number of samples.
  std::pair<int64_t, int64_t> span(int64_t position) const {
    const int64_t first = position % per_epoch * options.batch;
    const int64_t total = std::min(options.batch, size - first);
    return {first + options.shard.first(total), options.shard.size(total)};
  }

  void start(uint64_t seed, int64_t position) {
    stop();
    stopping_ = false;
    process_ = getpid();
    seed_ = seed;
    taken_ = next_position_ = position;
    next_place_ = 0;
    for (Slot& slot : slots_) slot.clear();
    undecoded_.clear();
    const int count = options.workers > 0 || on_pool_ ? options.workers : num_threads();
    for (int i = 0; i < count; ++i) {
      threads_.emplace_back([this] {
        set_num_threads(1);
        work();
      });
    }
    for (std::unique_ptr<PictureDecoder>& decoder : decoders_) {
      threads_.emplace_back([this, &decoder] {
        set_num_threads(1);
        decode_batches(decoder);
      });
    }
  }

  void stop() {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    lock.unlock();
    room_.notify_all();
    gathered_.notify_all();
    for (std::thread& thread : threads_) thread.join();
    threads_.clear();
  }

  // The caller's tape must not record the samples that happen to fall to its thread.
  void work_on_pool() {
    const NoGrad paused;
    in_parallel(num_threads(), true, [this](int64_t, int64_t) { work(); });
  }

  void work() {
    const auto has_room = [&] { return next_position_ < taken_ + std::ssize(slots_); };
    std::unique_lock lock(mutex_);
    while (true) {
      room_.wait(lock, [&] { return stopping_ || on_pool_ || has_room(); });
      if (stopping_ || !has_room()) return;
      const int64_t position = next_position_;
      const int64_t place = next_place_;
      const int64_t count = span(position).second;
      const int64_t tasks = std::max<int64_t>(count, 1);  // an empty shard reads a sample too, for its shape
      if (++next_place_ == tasks) {
        next_place_ = 0;
        ++next_position_;
      }
      Slot& slot = slots_[position % slots_.size()];
      const auto unlocked = [&](const auto& action) {
        lock.unlock();
        std::exception_ptr error;
        try {
          action();
        } catch (...) {
          error = std::current_exception();
        }
        lock.lock();
        if (!error || (slot.error && slot.error_place <= place)) return;
        slot.error = error;
        slot.error_place = place;
      };
      unlocked([&] { fetch(slot, position, place, tasks); });
      if (++slot.finished < tasks) continue;
      if (!slot.error && slot.has_pictures()) {
        undecoded_.push_back(&slot);
        gathered_.notify_one();
        continue;
      }
      if (!slot.error) {
        unlocked([&] {
          for (const Column& column : slot.columns) column.upload(count);
        });
      }
      slot.complete = true;
      ready_.notify_one();
    }
  }

  void decode_batches(std::unique_ptr<PictureDecoder>& decoder) {
    std::unique_lock lock(mutex_);
    while (true) {
      gathered_.wait(lock, [&] { return stopping_ || !undecoded_.empty(); });
      if (stopping_) return;
      Slot& slot = *undecoded_.front();
      undecoded_.pop_front();
      lock.unlock();
      try {
        if (!decoder) decoder = make_picture_decoder();
        decode(*decoder, slot);
      } catch (...) {
        slot.error = std::current_exception();
      }
      lock.lock();
      slot.complete = true;
      ready_.notify_one();
    }
  }

  static void decode(PictureDecoder& decoder, Slot& slot) {
    std::vector<const PictureJob*> jobs(slot.pictures.size());
    std::ranges::transform(slot.pictures, jobs.begin(),
                           [](const auto& picture) { return picture ? &picture->job() : nullptr; });
    char* host = slot.columns[0].staging->host();
    const int64_t each = slot.columns[0].model.nbytes();
    const auto make_on_host = [&](int64_t place) { slot.pictures[place]->make_on_host(host + place * each); };
    decoder.decode({jobs, host, each, make_on_host}, slot.decoded);
    slot.columns[1].upload(std::ssize(jobs));
  }

  void fetch(Slot& slot, int64_t position, int64_t place, int64_t count) {
    const int64_t epoch = position / per_epoch;
    const int64_t rank = std::min(span(position).first + place, size - 1);
    const int64_t index = options.shuffle ? dataset_.shuffled_index(rank, seed_, epoch) : rank;
    expect(index >= 0 && index < size, kDataLoader, "expected a shuffled_index() below ", size, ", got ",
           index);
    SampleRandom random(seed_, epoch, index);
    DecodingOffer offer(!decoders_.empty() && span(position).second > 0);
    const Sample sample = dataset_.get(index, random);
    expect_tensor(kDataLoader, "each sample's input", sample.input);
    const std::shared_ptr<const WaitingPicture> picture = offer.picture_of(sample.input);
    std::array values{sample.input, sample.target};
    for (Tensor& x : values) {
      if (!x.defined()) continue;
      expect(x.device() == Device::CPU, kDataLoader, "expected samples on the CPU, got ", describe(x));
      x = x.to(Layout::ChannelsFirst);
    }
    shape_slot(slot, values, index, count);
    // This frees the file of an earlier batch, here and not on the caller's thread.
    slot.pictures[place] = picture;
    for (size_t i = 0; i < values.size(); ++i) {
      const Tensor& x = values[i];
      const Column& column = slot.columns[i];
      if (x.defined() != column.model.defined() ||
          (x.defined() && (x.shape() != column.model.shape() || x.dtype() != column.model.dtype())))
        fail(kDataLoader, "expected samples alike, but number ", index, " has ", describe(x),
             " where number ", slot.model_index, " has ", describe(column.model),
             "; crop, resize or convert them in the transform");
      if (x.defined() && x.numel() > 0 && (i > 0 || !picture))
        std::memcpy(column.staging->host() + place * x.nbytes(), read_bytes(x), x.nbytes());
    }
  }

  void shape_slot(Slot& slot, const std::array<Tensor, 2>& values, int64_t index, int64_t count) {
    const std::lock_guard lock(mutex_);
    if (slot.model_index >= 0) return;
    for (size_t i = 0; i < values.size(); ++i) {
      Column& column = slot.columns[i];
      column.model = values[i];
      const int64_t bytes = values[i].defined() ? std::max<int64_t>(count * values[i].nbytes(), 1) : 0;
      if (bytes <= column.capacity) continue;
      const int64_t capacity = std::max(bytes, 2 * column.capacity);
      column.outgrown.push_back(std::exchange(column.staging, runtime(options.device).staging(capacity)));
      column.capacity = capacity;
    }
    slot.pictures.resize(count);
    slot.model_index = index;
  }

  const Dataset& dataset_;
  const bool on_pool_;
  std::vector<Slot> slots_;
  std::vector<std::unique_ptr<PictureDecoder>> decoders_;  // each is made when it is first needed
  std::deque<Slot*> undecoded_;
  std::vector<std::thread> threads_;
  pid_t process_ = 0;
  std::mutex mutex_;
  std::condition_variable room_;
  std::condition_variable gathered_;
  std::condition_variable ready_;
  bool stopping_ = false;
  uint64_t seed_ = 0;
  int64_t taken_ = 0;
  int64_t next_position_ = 0;
  int64_t next_place_ = 0;
};

DataLoader::DataLoader(const Dataset& dataset, const DataLoaderOptions& options)
    : cursor_(zeros({2}, {DType::Int64})) {
  expect(options.batch >= 1, kDataLoader, "expected a batch of 1 or more, got ", options.batch);
  expect(dataset.size() >= (options.drop_last ? options.batch : 1), kDataLoader, "expected ",
         options.drop_last ? options.batch : 1, " or more samples, got ", dataset.size());
  expect(options.workers >= 0 && options.workers <= 1024, kDataLoader, "expected 0 to 1024 workers, got ",
         options.workers);
  expect(options.prefetch >= 1 && options.prefetch <= 1024, kDataLoader,
         "expected a prefetch of 1 to 1024, got ", options.prefetch);
  expect_shard(kDataLoader, options.shard);
  runtime(options.device);
  cursor_.mutable_data<int64_t>()[0] = static_cast<int64_t>(options.seed);
  workers_ = std::make_unique<Workers>(dataset, options);
}

DataLoader::DataLoader(DataLoader&&) noexcept = default;

DataLoader::~DataLoader() {
  if (workers_ && workers_->left_in_parent())
    std::ignore = workers_.release();  // ending them would wait for ever
}

DataLoader::Workers& DataLoader::workers() const {
  expect(workers_ != nullptr, kDataLoader, "this loader has been moved from");
  return *workers_;
}

int64_t DataLoader::batches_per_epoch() const { return workers().per_epoch; }

Batch DataLoader::next() {
  expect_not_capturing("DataLoader::next", "wait for a batch");
  seek(position());  // checks one from a checkpoint
  Batch batch = workers().take(cursor_.data<int64_t>()[0], position());
  seek(position() + 1);
  return batch;
}

void DataLoader::seek(int64_t position) {
  expect(position >= 0 && position < int64_t{1} << 60, kDataLoader,
         "expected a position of 0 to 2^60 - 1, got ", position);
  cursor_.mutable_data<int64_t>()[1] = position;
}

NamedTensors DataLoader::state() const {
  return cursor_state(cursor_, workers().size, workers().options.batch);
}

}  // namespace ballast
