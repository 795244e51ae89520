#pragma once

#include "cpu/workers.h"

namespace spool::cpu {

/// Adds each column's values to `sums`, and their squares to `squares`. Columns are contiguous, and
/// at least a vector of them may be read.
void add_moments(double* sums, double* squares, const float* values, Index row_stride, Index rows,
                 Index columns);

}  // namespace spool::cpu
