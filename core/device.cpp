#include <ballast/core/backend/runtime.h>
#include <ballast/core/detail/allocator.h>
#include <ballast/core/detail/capture.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/lanes.h>
#include <ballast/core/detail/log.h>
#include <ballast/core/device.h>

#include <atomic>
#include <mutex>

namespace ballast {

using namespace detail;

namespace {

std::mutex math_mutex;
MathOptions the_math_options;
std::atomic<int64_t> imprecise_values{0};

const std::string& cuda_obstacle() {
#ifdef BALLAST_WITH_CUDA
  static const std::string& obstacle = *new std::string(Runtime::cuda_obstacle());
#else
  static const std::string& obstacle = *new std::string("Ballast was built without CUDA");
#endif
  return obstacle;
}

void report(const Faults& faults) {
  if (faults.imprecise_values > 0) {
    const int64_t before = imprecise_values.fetch_add(faults.imprecise_values);
    const int64_t total = before + faults.imprecise_values;
    if (std::to_string(total).size() > std::to_string(before).size() ||
        before == 0) {  // once per power of ten
      log_message(LogLevel::Warning, text("inplace_abn: ", total,
                                          " ELU outputs so far were too near saturation to "
                                          "invert within the tolerance; keep_input gives exact gradients"));
    }
  }
  const auto check_range = [](const char* op, const char* role, const Faults::OutOfRange& bad) {
    expect(bad.count == 0, op, "expected ", role, " in [0, ", bad.limit, "), got ", bad.first, " (",
           bad.count, " out of range in all)");
  };
  check_range("cross_entropy or ConfusionMatrix", "labels", faults.labels);
  check_range("gather", "indices", faults.indices);
  expect(faults.single_values == 0, "batch_norm",
         "expected more than one value per channel in training, got one over all parts; SingleValue::Allow "
         "permits it");
  expect(faults.unsafe_channels == 0, "inplace_abn",
         "a captured step had more channels that cannot be inverted than "
         "its spare buffer holds, so its gradients were wrong; set keep_input and capture it again");
}

}  // namespace

Runtime& detail::runtime(Device device) {
  if (device == Device::CUDA) {
    expect(cuda_available(), "device", "cuda is not available: ", cuda_obstacle());
#ifdef BALLAST_WITH_CUDA
    return Runtime::cuda();
#endif
  }
  return Runtime::cpu();
}

void detail::report_host_faults(Device device) {
  if (device == Device::CPU) synchronize(device);
}

int64_t detail::imprecise_values_so_far() { return imprecise_values; }

bool cuda_available() { return cuda_obstacle().empty(); }

Device best_device() { return cuda_available() ? Device::CUDA : Device::CPU; }

Device parse_device(const std::string& name) {
  if (name == "auto") return best_device();
  if (name == "cpu") return Device::CPU;
  expect(name == "cuda", "device", "expected auto, cpu or cuda, got '", name, "'");
  runtime(Device::CUDA);
  return Device::CUDA;
}

std::string device_name(Device device) { return runtime(device).name(); }

void synchronize(Device device) {
  if (device == Device::CUDA) expect_not_capturing("synchronize", "wait for the GPU");
  if (device == Device::CUDA) join_lanes();
  report(runtime(device).finish());
}

namespace {

// With nothing held back by jobs on other lanes.
Allocator& settled_allocator(Device device) {
  if (device == Device::CUDA) join_lanes();
  return Allocator::of(device);
}

}  // namespace

MemoryStats memory_stats(Device device) { return settled_allocator(device).stats(); }

void reset_peak_memory(Device device) { settled_allocator(device).reset_peak(); }

void empty_cache(Device device) { settled_allocator(device).empty_cache(); }

void set_math_options(const MathOptions& options) {
  const std::lock_guard lock(math_mutex);
  the_math_options = options;
}

MathOptions math_options() {
  const std::lock_guard lock(math_mutex);
  return the_math_options;
}

}  // namespace ballast
