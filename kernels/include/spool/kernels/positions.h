#pragma once

// Kernels that produce int64 indices on a device. Operands are contiguous and never empty. They
// have no attributes. A back end whose memory the host can read need not have them.

#include "spool/queue.h"

namespace spool::kernels {

inline constexpr std::int64_t nonzero_tile_length = 512;

/// Input: a bool mask. Output: [tiles], the count of set flags in each nonzero_tile_length of it.
extern Kernel count_nonzero_kernel;

/// Inputs: a bool mask, and the cumsum of its counts. Output: [count, rank], the coordinates of
/// the set flags in row-major order.
extern Kernel nonzero_kernel;

/// Scalars: start, step. Output: start + i * step at each i, modulo 2^64.
extern Kernel arange_kernel;

}  // namespace spool::kernels
