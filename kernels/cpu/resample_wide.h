#pragma once

#include "cpu/row_blocks.h"

namespace spool::cpu {

/// The resample kernel for windows of many taps. `blocks` are the lines of x and y.
Routine prepare_wide_resample(const Launch& launch, const RowBlocks<2>& blocks);

}  // namespace spool::cpu
