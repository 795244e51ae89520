#pragma once

#include "op.h"
#include "spool/kernels/index.h"

namespace spool {

/// gather() with a promise about the indices of each line, which can speed up its gradient.
Tensor gather(TensorArg x, std::int64_t dim, const Tensor& index, kernels::Indices indices);

}  // namespace spool
