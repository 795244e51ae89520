#pragma once

// Layer and group norm, on contiguous float32 or float64 x [N, groups, channels, points]. Each
// group of each sample is normalised. Weight and bias are [groups, channels].
// A back end need not have these kernels: the op then works with maps.

#include "spool/queue.h"

namespace spool::kernels {

/// `moments` [N, groups, 3] holds a rough mean, the true mean less that, and 1 / deviation.
inline constexpr std::int64_t norm_moments = 3;

/// Inputs: x, weight, bias. Outputs: y, moments. Scalar: eps.
extern Kernel norm_kernel;

/// Inputs: x, weight, dy, moments. Outputs: dx, and the gradients of weight and bias.
/// If count_norm_partials() is not 0, those two are partial sums [count, groups, channels, points].
extern Kernel norm_grad_kernel;

/// A GPU holds a group in the registers of one block.
inline constexpr std::int64_t max_gpu_norm_length = 8192;

/// Whether the device of x has the kernels for its dtype and these `sizes`.
bool supports_norm(const Array& x, const Shape& sizes);

std::int64_t count_norm_partials(Device device, const Shape& sizes);

}  // namespace spool::kernels
