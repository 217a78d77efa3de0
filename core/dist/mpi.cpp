// CPU tensors over MPI, and the start and the end of an MPI job.
#include <ballast/core/backend/collectives.h>
#include <ballast/core/base/environment.h>
#include <ballast/core/base/launcher.h>
#include <ballast/core/base/log.h>
#include <ballast/core/base/machine.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/dist/detail/mpi_notes.h>
#include <ballast/core/dist/world.h>
#include <ballast/core/threads.h>

#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <optional>
#include <thread>
#include <utility>

namespace ballast::detail {

namespace {

int checked_count(int64_t count) {
  expect(count <= INT32_MAX, "world", "expected fewer than 2^31 items in one exchange, got ", count);
  return static_cast<int>(count);
}

MPI_Datatype type_of(DType dtype) {
  if (dtype == DType::Int32) return MPI_INT32_T;
  if (dtype == DType::Int64) return MPI_INT64_T;
  return dtype == DType::Float32 ? MPI_FLOAT : MPI_DOUBLE;
}

// Sleeps between polls, and counts the seconds. A long gap means that this process was suspended, most likely
// with its whole job, and counts as a short one.
class Patience {
 public:
  double nap() {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    const auto now = std::chrono::steady_clock::now();
    waited_ += std::min(std::chrono::duration<double>(now - latest_).count(), 1.0);
    latest_ = now;
    return waited_;
  }

 private:
  std::chrono::steady_clock::time_point latest_ = std::chrono::steady_clock::now();
  double waited_ = 0;
};

// Every exchange is started without blocking and then polled, so that a rank can hear that another has left,
// and can give up. MPI would match any two exchanges that come in the same place, so the ranks first compare
// a title.
class Mpi final : public Collectives {
 public:
  Mpi() {
    int started = 0;
    int provided = 0;
    check_mpi(MPI_Initialized(&started));
    if (started == 0) check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
    for (MPI_Comm& comm : comms_) {
      check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
      check_mpi(MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN));
    }
    check_mpi(MPI_Comm_rank(comms_[kForeground], &job.rank));
    check_mpi(MPI_Comm_size(comms_[kForeground], &job.size));
    notes_.emplace(comms_[kForeground], job.rank, job.size);
    share_cores();
    if (started == 0) on_exit([](int status, void* self) { static_cast<Mpi*>(self)->leave(status); }, this);
  }

  void all_gather(const Tensor& all, const Tensor& x) override {
    const int bytes = checked_count(all.nbytes()) / job.size;
    const void* mine = read_bytes(x);
    void* gathered = write_bytes(all);
    Exchange& exchange = agree(exchange_title("all_gather", x), all, x);
    check_mpi(MPI_Iallgather(mine, bytes, MPI_BYTE, gathered, bytes, MPI_BYTE, comms_[kForeground],
                             &exchange.data));
    finish(kForeground);
  }

  void all_reduce(const Tensor& x) override {
    start_sum(agree(exchange_title("all_reduce", x), x, summable(x)));
    finish(kForeground);
  }

  void broadcast(const Tensor& x) override {
    const int bytes = checked_count(x.nbytes());
    void* data = write_bytes(x);
    Exchange& exchange = agree(exchange_title("broadcast", x), x, x);
    check_mpi(MPI_Ibcast(data, bytes, MPI_BYTE, 0, comms_[kForeground], &exchange.data));
    finish(kForeground);
  }

  void start_all_reduce(const Tensor& x) override {
    start_sum(begin(kBackground, exchange_title("all_reduce", x), x, summable(x)));
    for (Exchange& exchange : open_[kBackground]) is_done(exchange.data);  // MPI works only within its calls
  }

  void wait() override {
    while (!open_[kBackground].empty()) {
      compare_titles(open_[kBackground].front());
      finish(kBackground);
    }
  }

  void meet(const std::string& step) override {
    agree(step, {}, {});
    finish(kForeground);
  }

  RankJob job{.host = this};

 private:
  // The background has a communicator of its own, so that nothing queues behind a large sum.
  static constexpr int kForeground = 0;
  static constexpr int kBackground = 1;
  using Title = std::array<char, 64>;

  struct Exchange {
    int queue;
    int64_t number;
    std::vector<Title> titles;  // by rank
    Tensor result;
    Tensor buffer;
    bool widened = false;  // the buffer holds the result, in a type that MPI can add
    MPI_Request agreement = MPI_REQUEST_NULL;
    MPI_Request data = MPI_REQUEST_NULL;
  };

  Exchange& begin(int queue, const std::string& title, const Tensor& result, const Tensor& buffer) {
    expect(getpid() == process_, "world", "expected the process that joined the job, got a child of fork()");
    expect(failure_.empty(), "world", "an earlier exchange has failed: ", failure_);
    int level = 0;
    int on_main = 0;
    check_mpi(MPI_Query_thread(&level));
    check_mpi(MPI_Is_thread_main(&on_main));
    expect(on_main != 0 || level >= MPI_THREAD_SERIALIZED, "world",
           "expected MPI_THREAD_SERIALIZED for an exchange from another thread, got level ", level);
    Exchange& exchange = open_[queue].emplace_back(
        Exchange{queue, ++started_[queue], std::vector<Title>(job.size), result, buffer});
    title.copy(exchange.titles[job.rank].data(), sizeof(Title) - 1);
    check_mpi(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, exchange.titles.data(), sizeof(Title), MPI_BYTE,
                             comms_[queue], &exchange.agreement));
    return exchange;
  }

  Exchange& agree(const std::string& title, const Tensor& result, const Tensor& buffer) {
    Exchange& exchange = begin(kForeground, title, result, buffer);
    compare_titles(exchange);
    return exchange;
  }

  // Open MPI's sum of bytes saturates in some places and wraps in others.
  static Tensor summable(const Tensor& x) {
    checked_count(x.numel());
    const DType dtype = x.dtype() == DType::UInt8 ? DType::Int32 : x.dtype();
    return x.to(is_floating(dtype) ? wide_type(dtype) : dtype);
  }

  void start_sum(Exchange& exchange) {
    const Tensor& x = exchange.buffer;
    exchange.widened = x.dtype() != exchange.result.dtype();
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, write_bytes(x), checked_count(x.numel()), type_of(x.dtype()),
                             MPI_SUM, comms_[exchange.queue], &exchange.data));
  }

  void compare_titles(Exchange& exchange) {
    await(exchange, exchange.agreement);
    const auto& titles = exchange.titles;
    const auto odd =
        std::find_if(titles.begin(), titles.end(), [&](const Title& t) { return t != titles[0]; });
    if (odd == titles.end()) return;
    give_up(text("rank ", odd - titles.begin(), " has come to ", odd->data(), " where rank 0 has come to ",
                 titles[0].data(), kSameCalls));
  }

  // Completes the oldest exchange of a queue.
  void finish(int queue) {
    await(open_[queue].front(), open_[queue].front().data);
    const Exchange exchange = std::move(open_[queue].front());
    open_[queue].pop_front();
    if (exchange.widened) exchange.result.copy_(exchange.buffer);
  }

  void await(const Exchange& exchange, MPI_Request& request) {
    expect(failure_.empty(), "world", "an earlier exchange has failed: ", failure_);
    constexpr int kEagerPolls = 2000;  // after that the other ranks are busy, and may need this core
    for (int polls = 0; polls < kEagerPolls; ++polls) {
      if (is_done(request)) return;
    }
    const RankNote mine{started_, exchange.queue, exchange.number};
    const std::string place = text("rank ", job.rank, " waits in ", exchange.titles[job.rank].data());
    const double limit = world_timeout();
    // Ranks that wait say so a few times, so one that is silent in the second half of the limit is the cause.
    double next_note = std::min(limit / 4, 1.0);
    bool second_half = false;
    for (Patience patience; !is_done(request);) {
      const double waited = patience.nap();
      if (waited > next_note) {
        notes_->tell(mine);
        next_note = waited + limit / 4;
      }
      notes_->receive();
      if (waited > limit / 2 && !std::exchange(second_half, true)) notes_->age();
      const std::string gone =
          notes_->ranks_with([&](const RankNote& note) { return note.left != 0 && !note.has_started(mine); });
      if (!gone.empty()) give_up(text(gone, " has left the job, while ", place, kSameCalls));
      // Each waits for an exchange that the other has not started.
      const std::string crossed = notes_->ranks_with(
          [&](const RankNote& note) { return !note.has_started(mine) && !mine.has_started(note); });
      if (!crossed.empty()) {
        notes_->tell(mine);
        give_up(text(crossed, " has come to another exchange, while ", place, kSameCalls));
      }
      if (waited <= limit) continue;
      const std::string silent =
          notes_->ranks_with([](const RankNote& note) { return note.old != 0 && note.left == 0; });
      give_up(text(silent.empty() ? "another rank" : silent, " has not answered for ", limit, " s, while ",
                   place, kLongerLimit));
    }
  }

  // The open exchanges stay where they are, since MPI may still write to them.
  [[noreturn]] void give_up(const std::string& why) {
    failure_ = why;
    fail("world", why);
  }

  // Ranks on one machine would otherwise each start a thread per core.
  void share_cores() const {
    MPI_Comm machine = MPI_COMM_NULL;
    int neighbours = 1;
    int place = 0;
    check_mpi(MPI_Comm_split_type(comms_[kForeground], MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine));
    check_mpi(MPI_Comm_size(machine, &neighbours));
    check_mpi(MPI_Comm_rank(machine, &place));
    check_mpi(MPI_Comm_free(&machine));
    const int share = machine_cores() / neighbours;
    if (place == 0) warn_if_bound(omp_get_num_procs(), share);
    if (environment("OMP_NUM_THREADS").empty()) set_num_threads(std::clamp(share, 1, num_threads()));
  }

  // No exchange may be under way at the end, and MPI_Finalize would wait for the other ranks without a limit.
  void await_departures() {
    wait();
    notes_->tell({.started = started_, .left = 1});
    for (Patience patience;;) {
      notes_->receive();
      const std::string staying = notes_->ranks_with([](const RankNote& note) { return note.left == 0; });
      if (notes_->flushed() && staying.empty()) return;
      if (patience.nap() > world_timeout())
        give_up(text(staying, " has not ended ", world_timeout(), " s after rank ", job.rank, kLongerLimit));
    }
  }

  // A rank that fails goes without MPI_Finalize, and the launcher then ends the others.
  void leave(int status) {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized != 0 || getpid() != process_) return;
    try {
      if (failure_.empty() && (status == 0 || job.size == 1)) {
        await_departures();
        MPI_Finalize();
        return;
      }
    } catch (const Error& error) {
      log_message(LogLevel::Error, error.what());
    }
    log_message(LogLevel::Error, text("rank ", job.rank, " ends the job, with status ", status));
  }

  static constexpr const char* kSameCalls = "; all ranks must make the same calls, on as many batches";
  static constexpr const char* kLongerLimit =
      "; if it is only slow, raise BALLAST_WORLD_TIMEOUT, or call set_world_timeout()";

  const pid_t process_ = getpid();
  std::array<MPI_Comm, 2> comms_{};
  std::array<int64_t, 2> started_{};
  std::array<std::deque<Exchange>, 2> open_;
  std::optional<RankNotes> notes_;
  std::string failure_;
};

}  // namespace

RankJob join_mpi_job() { return (new Mpi)->job; }

}  // namespace ballast::detail
