#pragma once

#include <atomic>
#include <cstdint>

#include "spool/launch.h"

namespace spool::test {

inline constexpr std::int64_t probe_static_bytes = 16 << 10;
inline constexpr float probe_result = 7;

/// Writes `probe_result` to its output through `probe_static_bytes` of static shared memory and the
/// number of dynamic bytes in its attribute.
inline constinit Kernel shared_memory_kernel{.name = "probe_shared_memory"};
inline constinit std::atomic<int> probe_launch_count = 0;

/// Writes to the device address in its attribute.
inline constinit Kernel raw_store_kernel{.name = "probe_raw_store"};

}  // namespace spool::test
