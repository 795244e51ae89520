#pragma once

#include <vector>

#include "spool/kernels/map.h"

namespace spool::kernels {

/// The domain of a map launch.
Shape map_domain(const Launch& launch);

/// A map launch's loops, as few as its operands allow: unit axes are gone, the rest are ordered by
/// stride with the smallest last, and neighbours that every operand walks as one are merged.
struct MapLayout {
  Shape sizes;                        ///< At least one axis.
  std::vector<Shape> input_strides;   ///< Zero where the input is broadcast.
  std::vector<Shape> output_strides;  ///< Zero where the output is summed.
  unsigned summed_axes = 0;           ///< Bit i stands for axis i of `sizes`.
  unsigned summed_outputs = 0;        ///< Bit i stands for output i.
};

MapLayout map_layout(const Launch& launch);

}  // namespace spool::kernels
