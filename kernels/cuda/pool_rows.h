#pragma once

// 1-D max pooling with 32-bit indices. pool.cuh has the kernels for all other launches.

#include "spool/gpu/target.h"
#include "spool/launch.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// Whether this is a 1-D max pool or its gradient, without dilation and with contiguous operands.
/// Each real operand may then be float32, float16 or bfloat16.
bool is_row_pool(const Launch& launch);

Routine prepare_row_pool(const Launch& launch);
Routine prepare_row_pool_grad(const Launch& launch);

}  // namespace spool::gpu::inline SPOOL_TARGET
