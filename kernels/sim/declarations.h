#pragma once

// The memory that each launch may touch.

#include <vector>

#include "spool/gpu/runtime.h"

namespace spool::sim {

/// What the calling thread has declared since its last launch.
std::vector<Range> take_declared();

/// Fills memory with NaN. As a kernel, it stays in order with the work around it, in a graph too.
gpu::KernelCall poison_call(void* data, std::size_t bytes);

}  // namespace spool::sim
