#pragma once

#include "cpu/simd/copy.h"

namespace spool::cpu {

/// Arrays with one sum for each row of a matrix.
struct MagnitudeSums {
  float* absolute = nullptr;      ///< Of |value|.
  float* squares = nullptr;       ///< Of value^2.
  float* deficits = nullptr;      ///< Of max(level - |value|, 0)^2. Optional.
  const float* levels = nullptr;  ///< Needed with `deficits`.

  MagnitudeSums from_row(Index row) const {
    if (deficits == nullptr) return {absolute + row, squares + row};
    return {absolute + row, squares + row, deficits + row, levels + row};
  }
};

/// Adds each row of `values`, which has any strides, to `sums`.
void add_magnitudes(const MagnitudeSums& sums, const Plane<const float>& values, Index row_count,
                    Index column_count);

}  // namespace spool::cpu
