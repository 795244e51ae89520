#include "cuda/graph_edges.h"

#include <algorithm>
#include <cstdint>

namespace spool::gpu::inline SPOOL_TARGET {

bool have_conflict(const MemoryAccess& a, const MemoryAccess& b) {
  const auto a_begin = reinterpret_cast<std::uintptr_t>(a.data);
  const auto b_begin = reinterpret_cast<std::uintptr_t>(b.data);
  return (a.is_write || b.is_write) && a_begin < b_begin + b.bytes && b_begin < a_begin + a.bytes;
}

namespace {

bool depends_on(const MemoryAccesses& first, const MemoryAccesses& second) {
  return std::ranges::any_of(first, [&](const MemoryAccess& a) {
    return std::ranges::any_of(second, [&](const MemoryAccess& b) { return have_conflict(a, b); });
  });
}

}  // namespace

std::vector<runtime::Predecessors> find_predecessors(std::span<const MemoryAccesses> kernels) {
  std::vector<runtime::Predecessors> predecessors(kernels.size());
  std::vector<bool> is_ancestor;
  for (std::size_t node = 0; node < kernels.size(); ++node) {
    is_ancestor.assign(node, false);
    for (std::size_t earlier = node; earlier-- > 0;) {
      if (!is_ancestor[earlier]) {
        if (!depends_on(kernels[node], kernels[earlier])) continue;
        predecessors[node].push_back(earlier);
      }
      for (const std::size_t implied : predecessors[earlier]) is_ancestor[implied] = true;
    }
  }
  return predecessors;
}

}  // namespace spool::gpu::inline SPOOL_TARGET
