#include <ballast/core/kernels/number.h>
#include <ballast/cuda/libraries/cudnn_trials.h>
#include <ballast/cuda/runtime/context.h>

#include <algorithm>

namespace ballast::detail {
namespace {

constexpr int kTameByte = 0x2d;  // small, positive and not zero, in every type

std::shared_ptr<CUevent_st> make_trial_event() {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreate(&event), "conv2d");
  return {event, cudaEventDestroy};
}

}  // namespace

PlanTrials::PlanTrials(cudnnHandle_t handle, ConvolutionPass pass, const Convolution& problem)
    : handle_(handle),
      result_(result_of(pass)),
      dtype_(problem.x.dtype()),
      stream_(CudaContext::get().timing_stream),
      bytes_{problem.x.nbytes(), problem.w.nbytes(), problem.y.nbytes()},
      buffers_{borrow(bytes_[0]), borrow(bytes_[1]), borrow(bytes_[2])} {}

std::shared_ptr<void> PlanTrials::borrow(int64_t bytes) {
  void* data = nullptr;
  if (cudaMallocAsync(&data, std::max<int64_t>(bytes, 16), stream_) != cudaSuccess) {
    cudaGetLastError();
    cramped_ = true;
    return nullptr;
  }
  std::shared_ptr<void> buffer(data, [stream = stream_](void* done) { cudaFreeAsync(done, stream); });
  check_cuda(cudaMemsetAsync(data, kTameByte, bytes, stream_), "conv2d");
  return buffer;
}

bool PlanTrials::run(const CudnnPlan& plan, void* workspace) const {
  return workspace != nullptr && buffers_[0] && buffers_[1] && buffers_[2] &&
         plan.run(handle_, {buffers_[0].get(), buffers_[1].get(), buffers_[2].get()}, workspace) ==
             CUDNN_STATUS_SUCCESS;
}

float PlanTrials::time(const CudnnPlan& plan, float rival) {
  float best = INFINITY;
  const auto workspace = borrow(plan.workspace_bytes);
  const auto start = make_trial_event();
  const auto stop = make_trial_event();
  for (int trial = 0; trial < 3; ++trial) {
    if (!run(plan, workspace.get())) break;  // also keeps the GPU busy while the timed run is queued
    check_cuda(cudaEventRecord(start.get(), stream_), "conv2d");
    if (!run(plan, workspace.get())) break;
    check_cuda(cudaEventRecord(stop.get(), stream_), "conv2d");
    check_cuda(cudaEventSynchronize(stop.get()), "conv2d");
    float elapsed = 0;
    check_cuda(cudaEventElapsedTime(&elapsed, start.get(), stop.get()), "conv2d");
    best = std::min(best, elapsed);
    if (best > 3 * rival) break;
  }
  return best;
}

std::vector<float> PlanTrials::results_from(const CudnnPlan& plan, float value) {
  constexpr int64_t kMostRead = 1 << 20;
  if (std::ranges::count(buffers_, nullptr) > 0) return {};
  const size_t source = result_ == 0 ? 2 : 0;
  auto* input = static_cast<char*>(buffers_.at(source).get());
  const auto workspace = borrow(plan.workspace_bytes);
  const auto copy = [&](void* to, const void* from, int64_t bytes) {
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "conv2d");
  };
  std::vector<float> results;
  with_float_type(dtype_, [&]<class T>(T) {
    const T first = convert<T>(value);
    copy(input, &first, sizeof(T));
    for (int64_t done = sizeof(T); done < bytes_.at(source); done *= 2)
      copy(input + done, input, std::min(done, bytes_.at(source) - done));
    check_cuda(cudaMemsetAsync(buffers_.at(result_).get(), 0, bytes_.at(result_), stream_), "conv2d");
    if (!run(plan, workspace.get())) return;
    std::vector<T> stored(std::min(bytes_.at(result_), kMostRead) / sizeof(T));
    copy(stored.data(), buffers_.at(result_).get(), std::ssize(stored) * sizeof(T));
    check_cuda(cudaStreamSynchronize(stream_), "conv2d");
    results.resize(stored.size());
    std::ranges::transform(stored, results.begin(), [](T x) { return convert<float>(x); });
  });
  return results;
}

std::optional<bool> PlanTrials::keeps_infinity(const CudnnPlan& plan, bool mended) {
  const std::vector<float> results = results_from(plan, -INFINITY);
  if (std::ranges::any_of(results, [](float x) { return std::isnan(x); })) return mended;
  if (std::ranges::any_of(results, [](float x) { return std::isinf(x); })) return true;
  // Results that meet only padding are rightly 0.
  const bool reached =
      !results.empty() && std::ranges::any_of(results_from(plan, 1), [](float x) { return x != 0; });
  return reached ? std::optional(false) : std::nullopt;
}

}  // namespace ballast::detail
