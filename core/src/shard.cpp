#include "spool/shard.h"

namespace spool {

void Shard::mark_split(const Array& array, SampleAxis samples) const {
  const std::int64_t step = samples ? array.strides()[samples.axis] * samples.rows : 0;
  const auto [entry, fresh] = split->emplace(array.storage()->id(), step);
  if (entry->second != step) entry->second = 0;
}

SampleAxis Shard::sample_axis(const Array& array) const {
  const auto entry = split->find(array.storage()->id());
  // With one sample, strides cannot tell its axis from the next.
  if (entry == split->end() || entry->second == 0 || count == 1) return {};
  const std::int64_t step = entry->second;
  for (int axis = 0; axis < array.rank(); ++axis) {
    const std::int64_t stride = array.strides()[axis];
    if (stride > 0 && step % stride == 0 && array.shape()[axis] >= count * (step / stride)) {
      return {axis, step / stride};
    }
  }
  return {};
}

}  // namespace spool
