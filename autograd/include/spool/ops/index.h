#pragma once

// Joining, padding and indexing. Indices are int64; one out of range throws at the next read.

#include "spool/tensor.h"

namespace spool {

Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0,
           Where where = Where::current());
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0,
             Where where = Where::current());

/// `amounts` is {before, after} for the last axis, then for the one before it, and so on.
/// A negative amount cuts.
Tensor pad(TensorArg x, const std::vector<std::int64_t>& amounts, Scalar value = 0);

/// result[.., i, ..] = x[.., index[.., i, ..], ..]
Tensor gather(TensorArg x, std::int64_t dim, const Tensor& index);

/// The slices of x at the positions in the 1-D `index`.
Tensor index_select(TensorArg x, std::int64_t dim, const Tensor& index);

/// A copy of x with result[.., index[.., i, ..], ..] += source[.., i, ..]
Tensor scatter_add(TensorArg x, std::int64_t dim, const Tensor& index, const Tensor& source);

/// The rows of weight [count, features] at `indices`, as [indices..., features].
Tensor embedding(TensorArg indices, const Tensor& weight);

/// int64 [indices..., classes], with a 1 at each index.
Tensor one_hot(TensorArg indices, std::int64_t classes);

// The sizes of these two results depend on values, so they wait for the mask.

/// The elements of x where the bool `mask` holds, in row-major order. The two broadcast.
Tensor masked_select(TensorArg x, const Tensor& mask);

/// int64 [count, axes]: the positions of the elements that are not 0, in row-major order.
Tensor nonzero(TensorArg x);

}  // namespace spool
