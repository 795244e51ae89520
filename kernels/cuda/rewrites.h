#pragma once

#include <initializer_list>
#include <span>

#include "spool/gpu/target.h"
#include "spool/graph.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// A small step's time goes to launches, so these aim at few kernels in one unbroken graph.
std::span<const Rewrite> gpu_rewrites();

/// Fuses the ops around kernels::batch_norm_kernel and its gradient into them.
void fuse_batch_norms(Graph& graph);

/// Stores in 16 bits the temporaries that follow from products with a 16-bit precision.
void narrow_activations(Graph& graph);

bool uses_slot(const std::vector<Operand>& operands, int slot);

/// Neither writes a storage that the other uses.
bool are_independent(const Launch& a, const Launch& b);

/// Removes the launches that have no kernel.
void erase_absorbed(Graph& graph);

/// Makes these outputs of each launch of `kernel` absent, where they are temporaries with no
/// reader.
void drop_unread_outputs(Graph& graph, const Kernel& kernel, std::initializer_list<int> outputs);

}  // namespace spool::gpu::inline SPOOL_TARGET
