#include <ballast/core/backend/collectives.h>
#include <ballast/core/base/message.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/cuda/runtime/context.h>
#include <ballast/cuda/stream.h>

#include <nccl.h>

#include <array>
#include <cstring>
#include <set>

namespace ballast::detail {

namespace {

void check(ncclResult_t status) {
  if (status != ncclSuccess) fail("world", "NCCL error: ", ncclGetErrorString(status));
}

template <class T>
Tensor as_bytes(const T& value) {
  Tensor bytes = empty({sizeof(T)}, {DType::UInt8});
  std::memcpy(write_bytes(bytes), &value, sizeof(T));
  return bytes;
}

// One communicator on one stream, so that every rank runs the exchanges in the same order: two communicators
// could each hold the part of a card that the other's kernel waits for.
class Nccl final : public Collectives {
 public:
  explicit Nccl(const RankJob& job) {
    ncclUniqueId id{};
    if (job.rank == 0) check(ncclGetUniqueId(&id));
    const Tensor shared = as_bytes(id);
    job.host->broadcast(shared);
    std::memcpy(&id, read_bytes(shared), sizeof(id));
    check(ncclCommInitRank(&comm_, job.size, id, job.rank));
    stream_ = make_urgent_stream("world");
    check_cuda(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "world");
  }

  void all_gather(const Tensor& all, const Tensor& x) override {
    const void* mine = read_bytes(x);
    void* gathered = write_bytes(all);
    begin(x);
    check(ncclAllGather(mine, gathered, x.nbytes(), ncclUint8, comm_, stream_));
    wait();
  }

  void all_reduce(const Tensor& x) override {
    start_all_reduce(x);
    wait();
  }

  void broadcast(const Tensor& x) override {
    void* data = write_bytes(x);
    begin(x);
    check(ncclBroadcast(data, data, x.nbytes(), ncclUint8, 0, comm_, stream_));
    wait();
  }

  void start_all_reduce(const Tensor& x) override {
    constexpr std::array kTypes{ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64,
                                ncclUint8,   ncclInt32,    ncclInt64};
    void* data = write_bytes(x);
    begin(x);
    check(ncclAllReduce(data, data, x.numel(), kTypes.at(static_cast<size_t>(x.dtype())), ncclSum, comm_,
                        stream_));
  }

  void wait() override {
    if (in_flight_.empty()) return;
    const Tensors finished = std::move(in_flight_);
    in_flight_.clear();
    order(stream_, cuda_stream());
  }

 private:
  // The allocator knows only the compute stream, so a tensor is held until that has waited for the exchange.
  // Take the addresses first: that may queue the kernels of deferred results, which the exchange must wait
  // for.
  void begin(const Tensor& x) {
    ncclResult_t earlier = ncclSuccess;  // a fault of the network during an exchange that was already queued
    check(ncclCommGetAsyncError(comm_, &earlier));
    check(earlier);
    in_flight_.push_back(x);
    order(cuda_stream(), stream_);
  }

  void order(cudaStream_t first, cudaStream_t second) const {
    check_cuda(cudaEventRecord(event_, first), "world");
    check_cuda(cudaStreamWaitEvent(second, event_), "world");
  }

  ncclComm_t comm_ = nullptr;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t event_ = nullptr;
  Tensors in_flight_;
};

}  // namespace

std::unique_ptr<Collectives> connect_nccl(const RankJob& job) {
  const Tensor card = as_bytes(CudaContext::get().properties.uuid);
  const Tensor cards = empty({job.size, card.numel()}, card.options());
  job.host->all_gather(cards, card);
  std::set<std::string_view> distinct;
  for (int rank = 0; rank < job.size; ++rank)
    distinct.emplace(static_cast<const char*>(read_bytes(cards)) + rank * card.numel(), card.numel());
  return static_cast<int>(distinct.size()) == job.size ? std::make_unique<Nccl>(job) : nullptr;
}

}  // namespace ballast::detail
