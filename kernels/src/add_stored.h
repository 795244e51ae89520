#pragma once

#include "src/element_types.h"

namespace spool::kernels {

/// total + term, computed in the compute type of Target and converted back.
template <class Target, class Stored>
SPOOL_HOST_DEVICE inline Target add_stored(Target total, Stored term) {
  using T = ComputeType<Target>;
  return convert<Target>(convert<T>(total) + convert<T>(term));
}

}  // namespace spool::kernels
