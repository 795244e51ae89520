#pragma once

// Batch norm of contiguous float32 x [N, C, ...], with contiguous per-channel operands [C].
// A back end need not have these kernels: the op then works with maps.

#include "spool/queue.h"

namespace spool::kernels {

/// The rows of `statistics`, which is [row_count, C]. The pivot is one of the channel's values, the
/// shift is the mean less the pivot, and y = (x - pivot) scale + offset.
struct BatchStatistics {
  enum Row : std::uint8_t {
    Pivot,
    Shift,
    InverseDeviation,
    Scale,
    Offset,
    Mean,
    UnbiasedVariance,
    row_count
  };
};

/// Inputs: x, weight, bias, mean, variance. Outputs: y, statistics. Scalar: eps.
/// Training has `statistics`, and inference has `mean` and `variance`. Weight and bias are
/// optional.
extern Kernel batch_norm_kernel;

/// Inputs: x, dy, statistics. Outputs, all optional: dx, and the gradients of weight and bias.
/// dy has any strides with which it can be viewed as [N, C, L].
extern Kernel batch_norm_grad_kernel;

/// The most elements that x or dy may span.
inline constexpr std::int64_t max_batch_norm_extent = std::int64_t{1} << 30;

/// Whether the kernels exist on the device of x, and suit its dtype and layout.
bool supports_batch_norm(const Array& x);

}  // namespace spool::kernels
