#pragma once

#include <ballast/core/device.h>

#include <functional>
#include <memory>
#include <string>

namespace ballast::detail {

// Kernels cannot throw. They note what they find here, and the next synchronization reports it.
struct Faults {
  struct OutOfRange {
    int64_t count = 0;
    int64_t first = 0;
    int64_t limit = 0;
  };
  OutOfRange labels;
  OutOfRange indices;
  int64_t single_values = 0;     // BN channels with one value over all ranks
  int64_t unsafe_channels = 0;   // InPlaceABN channels that found no room in the spare buffer
  int64_t imprecise_values = 0;  // ELU outputs that InPlaceABN could not invert within its tolerance
};

constexpr int kMainLane = -1;

// A buffer on the host whose contents travel to the device in the background.
struct Staging {
  virtual ~Staging() = default;
  virtual char* host() = 0;
  // On any thread. The host's side is free again on return.
  virtual void upload(int64_t bytes) = 0;
  // On the thread that drives the device: queues a copy of what was uploaded.
  virtual void deliver(void* target, int64_t bytes) = 0;
};

// Memory, ordering and graphs of one device.
struct Runtime {
  virtual std::string name() = 0;
  virtual void* allocate(int64_t bytes) = 0;  // null if there is no room
  virtual void release(void* data) noexcept = 0;
  virtual void upload(void* target, const void* host, int64_t bytes) = 0;
  virtual void download(void* host, const void* source, int64_t bytes) = 0;
  virtual std::unique_ptr<Staging> staging(int64_t bytes) = 0;
  // Waits for the device, and returns and clears its faults.
  virtual Faults finish() = 0;
  // A function that repeats the device work of `step`, none of which is done now.
  virtual std::function<void()> capture(const std::function<void()>& step) = 0;

  // Where later work is queued, and a wait of one lane for what another has been given so far; see lanes.h.
  virtual void use_lane(int /*lane*/) noexcept {}
  virtual void order(int /*first*/, int /*then*/) {}

  static Runtime& cpu();
  static Runtime& cuda();
  // Why CUDA cannot be used, or "".
  static std::string cuda_obstacle();

 protected:
  ~Runtime() = default;
};

// Throws if the device is not available.
Runtime& runtime(Device device);

// Reports faults now on the CPU. A GPU keeps them for its next synchronization.
void report_host_faults(Device device);

// The sum of Faults::imprecise_values over all synchronizations so far.
int64_t imprecise_values_so_far();

}  // namespace ballast::detail
