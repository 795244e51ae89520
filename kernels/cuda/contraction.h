#pragma once

// Matmul and the three convolutions, as one problem:
//   result[batch, row, column] = sum over depth of left[batch, row, depth] right[batch, column,
//   depth]
// Each of the four indices is a number of several digits, and each digit moves along one axis of
// some of the three arrays. A factor outside its array is zero; a result outside is dropped.

#include <array>
#include <cstdint>
#include <vector>

#include "spool/gpu/target.h"
#include "spool/launch.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// The arrays of a contraction. Those after Result have its shape, by broadcasting if need be.
/// RowSums gets each row of the left factor summed over the depth, which is a bias's gradient.
enum Role : std::uint8_t { Left, Right, Result, Addend, Gate, Bias, RowSums, role_count };

struct Move {
  int axis = 0;
  std::int64_t amount = 0;
};

struct Digit {
  std::int64_t size = 1;
  Move moves[3];  ///< In Left, Right and Result.
};

using Digits = std::vector<Digit>;  ///< Outermost first.

struct Contraction {
  Operand arrays[role_count];
  Shape origins[3];  ///< The coordinates at which all digits are zero.
  Digits batch, rows, columns, depth;
  std::array<int, 2> factor_inputs = {0, 1};  ///< Which of the launch's inputs Left and Right are.
  bool relu = false;
  bool bias_along_columns = false;
};

std::int64_t count_of(const Digits& digits);
double multiplications(const Contraction& problem);

/// `launch` is a matmul or one of the three convolutions.
Contraction contraction_of(const Launch& launch);

void swap_factors(Contraction& problem);

}  // namespace spool::gpu::inline SPOOL_TARGET
