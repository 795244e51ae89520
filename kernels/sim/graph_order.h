#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "sim/shuffler.h"
#include "spool/gpu/runtime.h"

namespace spool::sim {

/// A graph's edges. Nodes with no path between them may run in either order, or at once.
class GraphOrder {
 public:
  explicit GraphOrder(std::span<const gpu::runtime::Predecessors> predecessors);

  /// A random topological order.
  std::vector<std::size_t> shuffle(Shuffler shuffler) const;

  /// Throws DeviceError if `node` and one that it is not ordered with use the same memory, and
  /// either writes it.
  void check_hazards(std::span<const std::shared_ptr<const gpu::KernelCall>> calls,
                     std::size_t node) const;

 private:
  std::vector<gpu::runtime::Predecessors> predecessors_;
  std::vector<std::vector<std::size_t>> successors_;
};

}  // namespace spool::sim
