#pragma once

// Which of a plan's kernels must wait for which.

#include <cstddef>
#include <span>
#include <vector>

#include "spool/gpu/runtime.h"

namespace spool::gpu::inline SPOOL_TARGET {

struct MemoryAccess {
  const void* data;
  std::size_t bytes;
  bool is_write;
};

using MemoryAccesses = std::vector<MemoryAccess>;

/// For a kernel whose accesses are unknown.
inline constexpr MemoryAccess any_access{nullptr, SIZE_MAX, true};

bool have_conflict(const MemoryAccess& a, const MemoryAccess& b);

/// For each kernel, the earlier ones that it conflicts with, less those that the rest imply.
std::vector<runtime::Predecessors> find_predecessors(std::span<const MemoryAccesses> kernels);

}  // namespace spool::gpu::inline SPOOL_TARGET
