#pragma once

#include "cpu/conv_geometry.h"

namespace spool::cpu {

/// Adds to `host_bytes` an estimate of a convolution's tables: a copy of `geometry`, an offset for
/// each tap, and two offsets for each of the `row_count` rows that its product lists in advance.
inline Routine add_table_bytes(Routine routine, const ConvGeometry& geometry, Index row_count = 0) {
  routine.host_bytes += geometry.taps.size() * (sizeof(ConvGeometry::Tap) + sizeof(Index)) +
                        geometry.phases.size() * sizeof(ConvGeometry::Phase) +
                        static_cast<std::size_t>(row_count) * 2 * sizeof(Index);
  for (const ConvAxis& axis : geometry.axes) {
    routine.host_bytes += axis.taps.size() * sizeof(ConvAxis::Tap);
  }
  return routine;
}

}  // namespace spool::cpu
