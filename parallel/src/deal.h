#pragma once

// Who gets which samples.

#include <algorithm>

#include "spool/parallel/input.h"

namespace spool::parallel {

struct Rows {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// One of `parts` runs that differ in length by one at most, the longer ones first.
inline Rows share_of(std::int64_t total, int part, int parts) {
  const std::int64_t each = total / parts;
  const std::int64_t extra = total % parts;
  return {each * part + std::min<std::int64_t>(part, extra), each + (part < extra ? 1 : 0)};
}

/// The length of a batch's axis 0. Throws if there is no such axis.
std::int64_t rows_of(const Tensor& batch);

/// One replica's share of the inputs, as views that are still where the caller put them.
Part deal(const std::vector<Input>& inputs, int replica, int replicas);

}  // namespace spool::parallel
