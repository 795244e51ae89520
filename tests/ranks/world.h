#pragma once

#include "spool/parallel/world.h"

namespace spool::test {

/// MPI starts once in a process, so the test cases share a World.
inline const parallel::World& get_world() {
  static const parallel::World instance;
  return instance;
}

}  // namespace spool::test
