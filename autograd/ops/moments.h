#pragma once

// The mean and variance of each group of a tensor. `stats` is its shape with 1 on the axes that a
// group spans.
//
// All sums are of x - pivot, where the pivot is one of the group's values. The mean itself is never
// rounded to the dtype, so values far from zero lose nothing, and one pass gives both moments.

#include "spool/tensor.h"

namespace spool {

struct Moments {
  Array pivot;
  Array shift;  ///< The mean less the pivot.
  Array variance;
  std::int64_t count;
  bool whole_batch = false;  ///< They span the replicas.
};

Array pivot_of(const Array& x, const Shape& stats);
Moments moments_of(const Tensor& x, const Shape& stats);
Moments moments_of_all_replicas(const Moments& own);

/// The same moments about another pivot.
Moments about(const Array& pivot, Moments moments);

/// A weight, bias or running statistic, which has one value for each group.
inline Array per_group(const Tensor& values, const Shape& stats) {
  return values.defined() ? *values.array().try_reshape(stats) : Array();
}

}  // namespace spool
