#pragma once

#include <initializer_list>
#include <optional>

#include "cuda/slot_uses.h"
#include "spool/kernels/map.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// Turns plain sums into launches of sum_kernel, and fuses the division of a mean into its sum, and
/// that of its gradient into a relu's gate.
void fuse_means(Graph& graph);

/// Turns each other map that has a compiled kernel into a launch of that kernel. No later pass sees
/// it as a map.
void select_map_kernels(Graph& graph);

/// Whether `launch` is an unguarded map of exactly this formula and these arguments. Its output
/// has the shape of its first input, and all other operands broadcast to that shape.
bool is_formula(const Launch& launch, kernels::Formula formula,
                std::initializer_list<kernels::MapProgram::Value> arguments,
                DType compute = DType::Float32);

/// If `candidate` only divides `sums` by its scalar, its output in the shape of `sums`.
std::optional<Operand> match_division(const Operand& sums, const Launch& candidate);

/// If `operand` is a view of a quotient that no other launch reads, makes it the same view of the
/// dividend, erases the division's launch, and returns the divisor's position among the scalars.
std::optional<int> absorb_division(Operand& operand, const SlotUses& uses);

}  // namespace spool::gpu::inline SPOOL_TARGET
