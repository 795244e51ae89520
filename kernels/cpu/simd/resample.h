#pragma once

#include <cstdint>
#include <span>

#include "cpu/simd/copy.h"

namespace spool::cpu {

/// The positions that one result sums, relative to the start of a tile.
struct Taps {
  std::int32_t first;
  std::int32_t count;
  std::int32_t weights;  ///< Where theirs start.
};

/// Result i of a linear interpolation is at (i + offset) * numerator / denominator - offset,
/// clamped to [0, max_position].
struct LinearPositions {
  double offset, numerator, denominator, max_position;
};

/// list_linear_taps writes whole vectors, so its outputs need room for this many more results.
inline constexpr Index linear_taps_padding = 8;

template <class T>
struct ResampleLoops {
  /// Row i of y gets the weighted sum of the rows of x that taps[i] names. Rows are contiguous.
  void (*blend)(Plane<T> y, Plane<const T> x, Index columns, std::span<const Taps> taps,
                const T* weights);

  /// Writes the taps of `result_count` results, with positions counted from `first_source`, and two
  /// weights for each. A result at an integer position has one tap.
  void (*list_linear_taps)(Taps* taps, T* weights, LinearPositions positions, Index first_result,
                           Index result_count, Index first_source);
};

/// For float and double.
template <class T>
const ResampleLoops<T>& resample_loops();

}  // namespace spool::cpu
