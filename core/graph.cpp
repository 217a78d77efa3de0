#include <ballast/core/backend/runtime.h>
#include <ballast/core/debug.h>
#include <ballast/core/detail/capture.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/lanes.h>
#include <ballast/core/detail/repetition.h>
#include <ballast/core/graph.h>
#include <ballast/core/memory.h>

#include <atomic>

namespace ballast {
namespace detail {
namespace {

// Not per thread: the parts of a lockstep batch record into one graph.
std::atomic<Capture*> in_progress{nullptr};

bool same_memory(const Tensor& a, const Tensor& b) {
  return a.defined() && b.defined() ? impl(a).storage == impl(b).storage : a.defined() == b.defined();
}

}  // namespace

Capture* Capture::on(Device device) { return device == Device::CUDA ? in_progress.load() : nullptr; }

Capture::Capture() : pool_(Allocator::of(Device::CUDA).enter_pool()) { in_progress = this; }

Capture::~Capture() {
  if (in_progress == this) stop();
  Allocator::of(Device::CUDA).close_pool(pool_);
}

void Capture::stop() {
  in_progress = nullptr;
  Allocator::of(Device::CUDA).leave_pool();
  for (auto& [key, gradient] : gradients_) {
    gradient.after = std::exchange(TensorAccess::handle(gradient.leaf)->grad, gradient.before);
  }
}

void Capture::note_use(const std::shared_ptr<Storage>& storage, bool writing) {
  if (storage->pool() != pool_) written_[storage] |= writing;
}

void Capture::note_gradient(const Tensor& leaf, bool reading) {
  if (impl(leaf).storage->pool() == pool_) return;
  gradients_.try_emplace(&impl(leaf), Gradient{leaf, reading, impl(leaf).grad, {}});
}

void Capture::prepare_replay() {
  for (const auto& [storage, written] : written_) {
    expect(!storage->abandoned, "Graph::replay",
           "a tensor of the step has moved to other memory; capture it again");
  }
  for (const auto& [key, gradient] : gradients_) {
    if (gradient.read_first && !same_memory(impl(gradient.leaf).grad, gradient.before)) {
      fail("Graph::replay", "the gradient of a ", describe(gradient.leaf),
           " tensor is not the one that the step "
           "was captured with; call zero_grad() before capturing, and before or within each step");
    }
  }
  for (const auto& [storage, written] : written_) {
    if (written) storage->note_write({0, storage->bytes()});
  }
  for (const auto& [key, gradient] : gradients_) impl(gradient.leaf).grad = gradient.after;
}

void expect_not_capturing(std::string_view op, std::string_view action) {
  expect(in_progress == nullptr, op, "cannot ", action, " while a Graph is being captured");
}

}  // namespace detail

Graph::Graph(Device device, const std::function<void()>& step) {
  detail::expect(step != nullptr, "Graph", "expected a step, got an empty function");
  detail::expect_not_capturing("Graph", "capture another");
  if (detail::Capture::forbidden || detect_anomaly()) device = Device::CPU;
  detail::Runtime& runtime = detail::runtime(device);
  detail::random_state(device);  // made inside the capture, it would restart at every replay
  if (device == Device::CPU) {
    launch_ = runtime.capture(step);
    return;
  }
  // A capture can neither wait for a job from before it, nor end while one of its own is apart.
  detail::join_lanes();
  // Nor can it empty the cache, should memory run short.
  if (const MemoryStats stats = memory_stats(device); stats.reserved - stats.in_use > 1 << 30)
    empty_cache(device);
  capture_ = std::make_shared<detail::Capture>();
  launch_ = runtime.capture([&] {
    try {
      step();
    } catch (...) {
      detail::join_lanes();
      throw;
    }
    detail::join_lanes();
  });
  capture_->stop();
}

void Graph::replay() const {
  detail::expect(launch_ != nullptr, "Graph::replay", "this graph has been moved from");
  detail::expect_not_capturing("Graph::replay", "replay");
  if (capture_) {
    detail::join_lanes();
    capture_->prepare_replay();
  }
  launch_();
}

}  // namespace ballast
