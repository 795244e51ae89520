#pragma once

// Reductions over the samples of a batch that may be split among replicas. Outside a replica they
// are sum() and mean(). Inside one, they span all replicas, and `dims` must include axis 0.

#include "spool/ops/reduce.h"

namespace spool {

Tensor batch_sum(TensorArg x, const Dims& dims = {}, bool keepdim = false);
Tensor batch_mean(TensorArg x, const Dims& dims = {}, bool keepdim = false);

}  // namespace spool
