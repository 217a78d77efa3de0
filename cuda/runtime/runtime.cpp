#include <ballast/core/base/launcher.h>
#include <ballast/core/base/log.h>
#include <ballast/core/base/message.h>
#include <ballast/core/runtime/gpu_client.h>
#include <ballast/cuda/runtime/context.h>
#include <ballast/cuda/runtime/device_faults.h>
#include <ballast/cuda/runtime/postponed_frees.h>

#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace ballast {
namespace detail {
namespace {

// The ranks that a launcher starts on one machine take its GPUs in turn.
int choose_gpu() {
  int count = 0;
  check_cuda(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
  return static_cast<int>(launcher().local_rank % count);
}

// Made on first use, and never destroyed.
const StreamSet& numbered_stream_set(int number) {
  static auto& mutex = *new std::mutex;
  static auto& sets = *new std::map<int, StreamSet>;
  const std::lock_guard lock(mutex);
  if (!sets.contains(number)) {
    StreamSet set;
    for (cudaStream_t& stream : set.streams)
      check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
    check_cuda(cudaEventCreateWithFlags(&set.handover, cudaEventDisableTiming), "cudaEventCreate");
    sets.emplace(number, set);
  }
  return sets.at(number);
}

CudaContext make_context() {
  CudaContext context;
  context.ordinal = choose_gpu();
  check_cuda(cudaSetDevice(context.ordinal), "cudaSetDevice");
  check_cuda(cudaGetDeviceProperties(&context.properties, context.ordinal), "cudaGetDeviceProperties");
  cudaStream_t first = numbered_stream_set(0).streams[0];
  check_cuda(cudaStreamCreateWithFlags(&context.timing_stream, cudaStreamNonBlocking), "cudaStreamCreate");
  reserve_fault_places();
  const size_t mail = size_t{kMailboxBytesPerMultiprocessor} * context.properties.multiProcessorCount;
  check_cuda(cudaMalloc(&context.mailboxes, mail), "cudaMalloc");
  check_cuda(cudaMemsetAsync(context.mailboxes, 0, mail, first), "cudaMemset");
  check_cuda(cudaStreamSynchronize(first), "cudaMemset");
  return context;
}

struct CudaRuntime final : Runtime {
  std::string name() override { return CudaContext::get().properties.name; }
  int ordinal() override { return CudaContext::get().ordinal; }

  void* allocate(int64_t bytes) override {
    CudaContext::get();
    void* data = nullptr;
    const cudaError_t status = cudaMalloc(&data, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check_cuda(status, "cudaMalloc");
    return data;
  }

  void release(void* data) noexcept override {
    if (cudaFree(data) != cudaSuccess)
      cudaGetLastError();  // at exit the runtime may have gone, with its memory
  }

  void upload(void* target, const void* host, int64_t bytes) override {
    // From pageable memory, the call returns once the source has been read.
    if (bytes > 0)
      check_cuda(cudaMemcpyAsync(target, host, bytes, cudaMemcpyHostToDevice, cuda_stream()), "upload");
  }

  void download(void* host, const void* source, int64_t bytes) override {
    if (bytes > 0)
      check_cuda(cudaMemcpyAsync(host, source, bytes, cudaMemcpyDeviceToHost, cuda_stream()), "download");
    check_cuda(cudaStreamSynchronize(cuda_stream()), "synchronize");
  }

  std::unique_ptr<Staging> staging(int64_t bytes) override { return make_cuda_staging(bytes); }

  void order(int first, int then) override {
    const StreamSet& set = CudaContext::get().stream_set();
    check_cuda(cudaEventRecord(set.handover, set.streams[1 + first]), "cudaEventRecord");
    check_cuda(cudaStreamWaitEvent(set.streams[1 + then], set.handover), "cudaStreamWaitEvent");
  }

  Faults finish() override { return collect_faults(); }

  std::function<void()> capture(const std::function<void()>& step) override {
    const std::shared_ptr<Faults> faults = new_fault_place();
    struct Restore {
      ~Restore() { GpuClient::current().faults = std::move(own); }
      std::shared_ptr<Faults> own;
    } restore{std::exchange(GpuClient::current().faults, faults)};
    const PostponedFrees postponed;
    // Relaxed, so that the step may grow the cache and time convolution plans, lockstep's threads may join
    // in, and no call is forbidden to other threads.
    check_cuda(cudaStreamBeginCapture(cuda_stream(), cudaStreamCaptureModeRelaxed), "Graph");
    cudaGraph_t graph = nullptr;
    try {
      step();
    } catch (...) {
      if (cudaStreamEndCapture(cuda_stream(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
      cudaGetLastError();
      throw;
    }
    check_cuda(cudaStreamEndCapture(cuda_stream(), &graph), "Graph");
    const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> definition(graph, cudaGraphDestroy);
    cudaGraphExec_t instantiated = nullptr;
    check_cuda(cudaGraphInstantiate(&instantiated, graph), "Graph");
    const std::shared_ptr<CUgraphExec_st> executable(instantiated, cudaGraphExecDestroy);
    check_cuda(cudaGraphUpload(instantiated, cuda_stream()), "Graph");
    check_cuda(cudaStreamSynchronize(cuda_stream()), "Graph");  // replays may go to another stream
    return [executable, faults] {
      watch_fault_place(faults);
      check_cuda(cudaGraphLaunch(executable.get(), cuda_stream()), "Graph::replay");
    };
  }
};

}  // namespace

const CudaContext& CudaContext::get() {
  static const CudaContext context = make_context();
  thread_local const cudaError_t status = cudaSetDevice(context.ordinal);
  check_cuda(status, "cudaSetDevice");
  return context;
}

cudaStream_t make_urgent_stream(const char* op) {
  int least = 0, greatest = 0;
  check_cuda(cudaDeviceGetStreamPriorityRange(&least, &greatest), op);
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest), op);
  return stream;
}

const StreamSet& CudaContext::stream_set() const {
  thread_local int known = -1;
  thread_local const StreamSet* set = nullptr;
  if (const int number = GpuClient::current().stream_set(); number != known) {
    set = &numbered_stream_set(number);
    known = number;
  }
  return *set;
}

CardLimits& card_limits() {
  const cudaDeviceProp& card = CudaContext::get().properties;
  static CardLimits limits{
      card.multiProcessorCount,
      static_cast<int>(card.sharedMemPerMultiprocessor / 2 - card.reservedSharedMemPerBlock),
      card.cooperativeLaunch != 0, card.major >= 9};
  return limits;
}

Runtime& Runtime::cuda() {
  static CudaRuntime runtime;
  return runtime;
}

std::string Runtime::find_cuda_obstacle() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  cudaGetLastError();
  if (status == cudaErrorInsufficientDriver)
    return "no NVIDIA driver was found, or it is older than this build needs";
  if (status != cudaSuccess) return cudaGetErrorString(status);
  if (count == 0) return "no GPU was found";

  int major = 0;
  int minor = 0;
  const int gpu = choose_gpu();
  check_cuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu),
             "cudaDeviceGetAttribute");
  check_cuda(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu),
             "cudaDeviceGetAttribute");
  const int architecture = 10 * major + minor;
  if (architecture >= BALLAST_OLDEST_ARCHITECTURE) return "";
  std::string obstacle =
      text("the GPU is older than this build's kernels, which need architecture ",
           BALLAST_OLDEST_ARCHITECTURE, "; build with -DCMAKE_CUDA_ARCHITECTURES=", architecture);
  log_message(LogLevel::Warning, "only the CPU can be used: " + obstacle);
  return obstacle;
}

}  // namespace detail

cudaStream_t cuda_stream() {
  detail::runtime(Device::CUDA);  // throws if there is none
  return detail::CudaContext::get().stream();
}

void check_cuda(cudaError_t status, const char* op) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(detail::text(op, ": out of memory within CUDA"));
  detail::fail(op, "CUDA error: ", cudaGetErrorString(status));
}

}  // namespace ballast
