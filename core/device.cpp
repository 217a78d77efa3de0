#include <ballast/core/backend/runtime.h>
#include <ballast/core/detail/capture.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/lanes.h>
#include <ballast/core/device.h>

namespace ballast {

using namespace detail;

namespace {

const std::string& cuda_obstacle() {
#ifdef BALLAST_WITH_CUDA
  static const std::string& obstacle = *new std::string(Runtime::cuda_obstacle());
#else
  static const std::string& obstacle = *new std::string("Ballast was built without CUDA");
#endif
  return obstacle;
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
  if (device == Device::CUDA) {
    expect_not_capturing("synchronize", "wait for the GPU");
    join_lanes();
  }
  report_faults(runtime(device).finish());
}

}  // namespace ballast
