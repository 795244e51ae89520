#pragma once

// Reads and writes at int64 indices along one axis. The operands have one rank, equal sizes on the
// other axes and any strides: an expanded index selects whole slices. An index outside the axis
// raises Fault{row-major position in `index`, the index, the axis's size} and is skipped.

#include "spool/queue.h"

namespace spool::kernels {

/// output[.., i, ..] = source[.., index[.., i, ..], ..], for any dtype; 0 for a bad index.
/// Inputs: source, index. Output: in the shape of index. Attributes: the axis, as an int64.
extern Kernel gather_kernel;
void gather(const Array& output, const Array& source, const Array& index, int axis);

/// Whether one line of an index, along the axis, may hold a value twice.
enum class Indices : std::int64_t { MayRepeat, Distinct };

struct ScatterAttributes {
  std::int64_t axis;
  Indices indices;
};

/// target[.., index[.., i, ..], ..] += values[.., i, ..], for values of any dtype. The CPU adds
/// in order of i, and a GPU in a tree that depends only on the layouts and the indices.
/// The kernel's target has the values' compute type, or their own dtype if no index repeats. On the
/// CPU it can also be float64 for real values, and has the dtype of integer values. The function
/// takes a target of the values' dtype, and accumulates in a wider array if the kernel needs one.
/// Inputs: values, index, and the target again. Output: the target. Attributes: ScatterAttributes.
extern Kernel scatter_add_kernel;
void scatter_add(const Array& target, const Array& values, const Array& index, int axis,
                 Indices indices = Indices::MayRepeat);

}  // namespace spool::kernels
