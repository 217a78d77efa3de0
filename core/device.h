#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>

namespace ballast {

/// Where a tensor lives. A process drives one GPU, from one thread at a time.
enum class Device { CPU, CUDA };

/// Whether this build has CUDA and the machine has a GPU that it can use.
bool cuda_available();
/// CUDA if it is available, otherwise the CPU.
Device best_device();
/// The device called "cpu", "cuda" or "auto". Throws, with the reason, if it is not available.
Device parse_device(const std::string& name);
/// The model name of the processor or the card.
std::string device_name(Device device);
/// Waits for all queued work, then throws any fault that a kernel found, such as a label out of range.
void synchronize(Device device);

/// The allocator's figures for one device, in bytes.
struct MemoryStats {
  int64_t in_use = 0;              ///< held by live tensors
  int64_t peak = 0;                ///< the largest `in_use` since reset_peak_memory()
  int64_t reserved = 0;            ///< taken from the system: in use, cached, or set aside for a Graph
  int64_t system_allocations = 0;  ///< how many times the system was asked for memory
};

/// The current figures.
MemoryStats memory_stats(Device device);
/// Starts a new peak at the present use.
void reset_peak_memory(Device device);
/// Returns cached blocks to the system.
void empty_cache(Device device);

/// Trades that a GPU may make for speed. All are off at the start.
struct MathOptions {
  bool tf32 = false;              ///< float32 products and convolutions may lose digits: TF32, Winograd, FFT
  bool nondeterministic = false;  ///< convolutions may use engines whose bits vary from run to run
};

/// Sets the options for all later ops.
void set_math_options(const MathOptions& options);
/// The options in force.
MathOptions math_options();

/// Prints "cpu" or "cuda".
std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace ballast
