#pragma once

#include "cpu/workers.h"

namespace spool::cpu {

/// Converts contiguous values to or from float. Bools are read as bytes.
template <class To, class From>
void convert_floats(To* out, const From* in, Index count);

}  // namespace spool::cpu
