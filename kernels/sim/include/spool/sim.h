#pragma once

// Controls of the simulated devices "sim:0" to "sim:7", from the target spool::sim.

#include <cstdint>
#include <string>
#include <vector>

#include "spool/device.h"

namespace spool::sim {

/// Sets the seed that orders blocks, warps and lanes. It starts as SPOOL_SIM_SEED, or 0.
void set_seed(std::uint64_t seed);

/// What one kernel did. A request is one load or store by one warp.
struct KernelCounts {
  std::string name;
  std::int64_t global_bytes = 0;    ///< The distinct bytes that each request named, summed.
  std::int64_t global_sectors = 0;  ///< The 32-byte sectors that each request touched, summed.
  std::int64_t wide_bytes = 0;      ///< The part of `global_bytes` that moved 16 bytes to a lane.
  std::int64_t shared_requests = 0;
  std::int64_t bank_conflicts = 0;  ///< Extra passes that shared requests needed.
  std::int64_t mma_instructions = 0;
};

/// Counts, not times: the simulator models no cache and no clock.
struct Counts {
  std::vector<KernelCounts> kernels;  ///< In the order in which they ran.
  std::int64_t single_launches = 0;   ///< Kernels that were not in a graph.
  std::int64_t graph_launches = 0;
  std::int64_t graphs_created = 0;
  std::int64_t node_updates = 0;
};

/// Counts what `device` does between the two calls. Both synchronize.
void start_counting(Device device);
Counts stop_counting(Device device);

/// A table with a line for each kernel.
std::string to_string(const Counts& counts);

}  // namespace spool::sim
