#pragma once

// Ops that depend on the order along an axis.

#include "spool/ops/reduce.h"

namespace spool {

/// Running sums. Integers and bools give int64.
Tensor cumsum(TensorArg x, std::int64_t dim);

/// Equal values keep their order, and NaN is the greatest.
ValuesAndIndices sort(TensorArg x, std::int64_t dim = -1, bool descending = false);
Tensor argsort(TensorArg x, std::int64_t dim = -1, bool descending = false);

/// The first k values of sort(): the largest, or the smallest.
ValuesAndIndices topk(TensorArg x, std::int64_t k, std::int64_t dim = -1, bool largest = true);

/// A copy with one axis reversed.
Tensor flip(TensorArg x, std::int64_t dim);

}  // namespace spool
