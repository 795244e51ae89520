#pragma once

// Decides whether Winograd's method computes a weight's gradient accurately enough.
//
// Its rounding error in the element of a channel of x, a column of dy and a tap is proportional to
// ||x|| ||dy||. That must be comparable to the element's own terms, T = sum |x dy|. Both operands
// are often sparse, so no norm bounds T from below, but its sum over a sample of positions does.
// That bound is loose, so the T that the sample predicts must also reach a fraction of the expected
// error, in which blocks of positions add in quadrature.

#include "cpu/winograd_tiles.h"

namespace spool::cpu {

class WeightGradGuard {
 public:
  WeightGradGuard() = default;
  WeightGradGuard(const ConvGeometry& geometry, const WinogradTiles& tiles, BufferLayout& buffers);

  /// `x` and `dy` start at the task's group. It overwrites `term_sums`, which has a row for each
  /// of the geometry's terms and the task's columns.
  bool accepts(void* scratch, const ConvGeometry& geometry, const WinogradTiles& tiles,
               const ConvTask& task, const float* x, const float* dy,
               const Plane<float>& term_sums) const;

 private:
  std::size_t x_norms_ = 0, dy_norms_ = 0, windows_ = 0, gradients_ = 0, a_rows_ = 0, c_rows_ = 0;
};

}  // namespace spool::cpu
