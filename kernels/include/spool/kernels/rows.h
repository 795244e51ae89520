#pragma once

// Kernels that work on each row of an array: each line along its last axis. To work along another
// axis, pass transposed views. Operands have any strides, and rows are never empty.

#include <cstdint>

#include "spool/queue.h"

namespace spool::kernels {

enum class SoftmaxForm : std::uint8_t { Plain, Log };

/// Input: float32 or float64 x. Output: y in its shape. Attributes: SoftmaxForm.
extern Kernel softmax_kernel;
void softmax(SoftmaxForm form, const Array& y, const Array& x);

/// Inputs: float32 or float64 logits [..., C], int64 targets [...]. Scalar: the ignored target.
/// Outputs, either of which may be absent: losses [...], and slopes [..., C], which are each loss's
/// derivatives, softmax(logits) - one_hot(target). An ignored row gives zeros in both. So does any
/// other target outside [0, C), which raises Fault{row-major row, target, C}.
extern Kernel cross_entropy_kernel;
void cross_entropy(const Array& losses, const Array& slopes, const Array& logits,
                   const Array& targets, std::int64_t ignored);

/// The same with the losses summed, for contiguous float32 logits [N, C] and targets [N].
/// Outputs: the loss [], and optionally the slopes and a divisor []. The divisor is the count of
/// targets that are not ignored, or 1 if there is none. If it is present, the loss is divided by
/// it. A back end need not have this kernel: the op then sums with maps.
extern Kernel reduced_cross_entropy_kernel;
inline constexpr std::int64_t max_reduced_classes = 16384;
bool supports_reduced_cross_entropy(const Array& logits, const Array& targets);

enum class Extreme : std::uint8_t { Max, Min };

/// Input: x [..., L] of any dtype. Outputs: values [...], int64 indices [...].
/// Attributes: Extreme. The first of equal values wins, and the first NaN beats all.
extern Kernel extreme_kernel;
void extreme(Extreme which, const Array& values, const Array& indices, const Array& x);

}  // namespace spool::kernels
