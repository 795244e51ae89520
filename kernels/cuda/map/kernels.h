#pragma once

// The compiled replacements of kernels::map_kernel. Each has the operands and the MapProgram of the
// map that it replaces, and takes the maps for which its predicate holds.

#include "spool/gpu/target.h"
#include "spool/kernels/map_layout.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// A Dense or Update pattern.
extern Kernel dense_map_kernel;
bool is_dense_map(const Launch& map, const kernels::MapLayout& layout);

/// Independent dense maps with one pattern, as the members of a launch of src/joined.h.
extern Kernel multi_tensor_map_kernel;
bool can_share_dense_kernel(const Launch& a, const Launch& b);

/// The most maps with this one's pattern that one multi-tensor kernel has parameters for.
int get_multi_tensor_capacity(const Launch& dense_map);

/// A Strided pattern over up to four axes.
extern Kernel strided_map_kernel;
bool is_strided_map(const Launch& map, const kernels::MapLayout& layout);

/// A copy or fill with any dtypes, over up to four axes.
extern Kernel convert_kernel;
bool is_conversion(const Launch& map, const kernels::MapLayout& layout);

/// A float32 copy whose input and output are contiguous along different axes.
extern Kernel transpose_kernel;
bool is_transposition(const Launch& map, const kernels::MapLayout& layout);

/// A sum of an input in float32. If the launch has a scalar, the sum is divided by it.
extern Kernel sum_kernel;
bool is_plain_sum(const Launch& map, const kernels::MapLayout& layout);

void install_dense_maps();
void install_strided_maps();
void install_sums();

}  // namespace spool::gpu::inline SPOOL_TARGET
