#pragma once

#include "op.h"

namespace spool {

/// rand_like(x) >= p in float32: the elements that dropout keeps.
Tensor draw_keep_mask(const Tensor& x, double p);

}  // namespace spool
