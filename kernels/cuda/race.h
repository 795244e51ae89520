#pragma once

#include <optional>
#include <vector>

#include "spool/gpu/target.h"
#include "spool/launch.h"

namespace spool::gpu::inline SPOOL_TARGET {

struct Entrant {
  Contender contender;
  Routine routine;
};

/// The contender that tuning has found best for this launch on its GPU.
std::optional<Contender> tuned_contender(const Launch& launch);

/// A routine that, on its first run, checks the entrants against the first of them, times them on
/// the real operands and records the winner. From then on it runs that one.
Routine prepare_race(std::vector<Entrant> entrants);

}  // namespace spool::gpu::inline SPOOL_TARGET
