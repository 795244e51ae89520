#pragma once

// Ops that copy a tensor's elements into a new pattern.

#include "spool/tensor.h"

namespace spool {

/// Before 1 2 3, Reflect puts 3 2, Replicate 1 1, and Circular 2 3.
enum class PadMode : std::uint8_t { Reflect, Replicate, Circular };

/// As pad() with a value, but no amount is negative, and none may reach past the other end.
Tensor pad(TensorArg x, const std::vector<std::int64_t>& amounts, PadMode mode);

/// Copies of x side by side: a count for each axis, after any for new leading axes.
Tensor repeat(TensorArg x, const Shape& counts);

/// Moves the elements along an axis, and brings those that fall off back in at the other end.
Tensor roll(TensorArg x, std::int64_t shift, std::int64_t dim);

/// Keeps each matrix on and below, or on and above, a diagonal. Diagonals count upwards from 0.
Tensor tril(TensorArg x, std::int64_t diagonal = 0);
Tensor triu(TensorArg x, std::int64_t diagonal = 0);

}  // namespace spool
