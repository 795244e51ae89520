#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "spool/device.h"

namespace spool {

/// Runs all that this thread has queued and waits for it. Throws what its kernels found wrong.
void synchronize();

/// How many devices of this type the program can use.
int device_count(DeviceType type);

/// The first GPU of compute capability 8.0 or newer, or else "cpu".
Device best_device();

/// The threads that CPU kernels may use. The default is OMP_NUM_THREADS, or one for each core.
void set_num_threads(int count);
int get_num_threads();

/// Makes this thread run each launch at once and unfused. SPOOL_EAGER=1 sets it for all threads.
void set_eager(bool eager);
bool is_eager();

/// The plan that this thread last ran on `device`, a line for each kernel.
std::string last_plan(Device device = {});

struct MemoryStats {
  std::size_t in_use = 0;       ///< Bytes that tensors and running plans hold.
  std::size_t peak_in_use = 0;  ///< The most that `in_use` has been since reset_peak_memory().
  std::size_t reserved = 0;     ///< `in_use`, its rounding to blocks, and blocks cached for reuse.
  std::uint64_t system_allocations = 0;  ///< Requests that the cache could not serve.
  std::size_t cached_plans = 0;  ///< Bytes of host memory in all threads' plans for the device.
};

MemoryStats memory_stats(Device device = {});
void reset_peak_memory(Device device = {});

/// Gives cached blocks back to the system, and drops the cached plans.
void empty_cache(Device device = {});

/// Caps the bytes reserved on `device`. Zero restores the default, which is all of its memory.
void set_memory_limit(Device device, std::size_t bytes);

}  // namespace spool
