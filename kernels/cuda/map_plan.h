#pragma once

// A map launch, compiled for the interpreter in map.cu.

#include <cstdint>
#include <vector>

#include "cuda/walk.h"
#include "spool/kernels/map.h"

namespace spool::gpu::inline SPOOL_TARGET {

inline constexpr int map_threads = 128;
inline constexpr int most_map_operands =
    kernels::MapProgram::max_inputs + kernels::MapProgram::max_outputs;

/// Registers cannot be indexed, so each thread keeps its values in numbered cells of shared memory.
/// A number from `first_scalar_cell` on names a scalar instead.
using Cell = std::uint8_t;
inline constexpr int first_scalar_cell = 128;

struct MapOperand {
  DType dtype = DType::Float32;
  Cell cell = 0;  ///< Where an input goes, or where an output comes from.
  Cell sum = 0;   ///< A summed output's running sum. The next cell has its rounding error.
  bool summed : 1 = false;
  bool packable : 1 = false;  ///< Its lanes are one Pack, if its address is aligned.
  bool repeats_lanes : 1 = false;
  std::uint8_t padding : 5 = 0;
};

struct MapStep {
  kernels::Formula formula;
  Cell result;
  Cell arguments[4];
};

/// Divides sums among threads. A block of `map_threads` takes `kept_threads` kept points, and the
/// rest of its threads share their sums. So do `splits` blocks.
struct SumPartition {
  int kept_threads = map_threads;
  int splits = 1;
  std::int64_t tiles = 1;

  constexpr int get_team_size() const { return map_threads / kept_threads; }
};

/// `sums_lanes` says whether the innermost axis is summed.
SumPartition partition_sums(std::int64_t kept_points, std::int64_t summed_points, bool sums_lanes,
                            int multiprocessors);

/// A point is up to `lanes` neighbours along the domain's innermost axis, which one thread takes.
/// The kept axes come first and then the summed ones, each with the innermost first.
struct MapPlan {
  Divisor sizes[Shape::max_rank];
  int rank = 0;
  int kept_rank = 0;
  int lane_axis = 0;
  int lanes = 1;
  std::int64_t lane_axis_length = 1;  ///< In elements.
  std::int64_t kept_points = 1;
  std::int64_t summed_points = 1;

  SumPartition partition;

  int input_count = 0;
  int operand_count = 0;
  int sum_count = 0;
  int step_count = 0;
  int cell_count = 0;
  int padding = 0;                         ///< Graph replay compares parameters as bytes.
  MapOperand operands[most_map_operands];  ///< Inputs, then outputs.
  MapStep steps[kernels::MapProgram::max_steps] = {};

  constexpr bool sums_lanes() const { return lane_axis >= kept_rank; }
  constexpr int kept_lanes() const { return sums_lanes() ? 1 : lanes; }

  /// The partial sums that blocks leave in the workspace.
  constexpr std::int64_t partial_count() const {
    return partition.splits > 1 ? sum_count * kept_lanes() * kept_points * partition.splits : 0;
  }
};

struct StridedMapPlan {
  MapPlan plan;
  std::vector<std::int64_t> strides;  ///< `plan.rank` for each operand.
};

StridedMapPlan plan_map(const Launch& launch, int multiprocessors);

}  // namespace spool::gpu::inline SPOOL_TARGET
