#pragma once

#include "spool/gpu/device.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// The rule of a max pool: the first of equal values wins, and the first NaN beats all.
template <class T>
__device__ __forceinline__ bool replaces_maximum(T value, T maximum) {
  return !(value <= maximum || maximum != maximum);  // NOLINT(misc-redundant-expression)
}

}  // namespace spool::gpu::inline SPOOL_TARGET
