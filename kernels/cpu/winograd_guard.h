#pragma once

// Decides which outputs Winograd's method computes accurately enough, in the forward pass and the
// input's gradient.
//
// A result is a dot product of two vectors, a and b. Winograd's rounding error in it is
// proportional to ||a|| ||b'||, where b' is all that its tiles read, whereas the direct sum's is
// proportional to its own terms, T = sum |a_i b_i|. For any level m, Cauchy-Schwarz gives
//   T >= m ||b||_1 - ||max(m - |a|, 0)|| ||b||.
// So T is comparable to ||a|| ||b|| if ||b||_1 / ||b|| reaches a ratio that depends only on a.
// Results that fail this test, as zero windows and infinities do, are summed directly.

#include "cpu/simd/magnitudes.h"
#include "cpu/winograd_tiles.h"

namespace spool::cpu {

/// Within this range neither norms nor Winograd's transforms overflow or underflow.
inline bool is_squared_norm_in_range(float value) { return value >= 0x1p-80F && value <= 0x1p80F; }

/// Finds the ratio from several vectors a, the columns of a weight.
class NormRatioEstimator {
 public:
  static Index get_buffer_size(Index column_count) { return 4 * column_count; }

  NormRatioEstimator(float* buffer, Index column_count);

  /// Adds `length` elements of each column; `values` has a row for each column.
  void add(const Plane<const float>& values, Index length);

  /// Chooses the levels from the elements added so far, which are a sample, and clears the sums.
  void set_levels();

  /// The ratio that suffices for all columns. Infinite if there is none.
  float get_min_ratio() const;

 private:
  Index column_count_;
  Index sample_size_ = 0;
  MagnitudeSums sums_;
  float* levels_;
};

/// Applies the test to each output, whose window is b.
class WindowGuard {
 public:
  WindowGuard() = default;
  WindowGuard(const ConvGeometry& geometry, const WinogradTiles& tiles, BufferLayout& buffers);

  /// For WinogradTiles::spread_input to fill.
  MagnitudeSums get_position_sums(void* scratch) const {
    return {buffer_at<float>(scratch, absolute_), buffer_at<float>(scratch, squares_)};
  }

  /// The outputs of a chunk that fail, in order, as sample * output_length + position. Their
  /// buffer has capacity for all of the chunk's outputs.
  std::span<Index> find_inexact_rows(void* scratch, const WinogradTiles& tiles, const Chunk& chunk,
                                     Index output_length, float min_ratio) const;

 private:
  Index tap_count_ = 0;
  std::size_t absolute_ = 0, squares_ = 0, window_sums_ = 0, rows_ = 0;
};

}  // namespace spool::cpu
