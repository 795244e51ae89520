#pragma once

// Softmax and cross entropy for contiguous float32 rows that fit the registers of one block. Each
// element is read once. rows.cuh has the kernels for all other operands.

#include <optional>

#include "spool/gpu/target.h"
#include "spool/launch.h"

namespace spool::gpu::inline SPOOL_TARGET {

std::optional<Routine> prepare_register_softmax(const Launch& launch);
std::optional<Routine> prepare_register_cross_entropy(const Launch& launch);

/// The outputs of kernels::reduced_cross_entropy_kernel. A pass adds slopes / divisor.
struct ReducedCrossEntropy {
  enum Output : std::uint8_t { Loss, Slopes, Divisor, ScaledSlopes, output_count };
};

Routine prepare_reduced_cross_entropy(const Launch& launch);

}  // namespace spool::gpu::inline SPOOL_TARGET
