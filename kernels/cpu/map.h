#pragma once

#include <functional>

#include "spool/launch.h"

namespace spool::cpu {

/// A map without sums, for a caller that runs the parts itself. It needs no workspace.
struct MapParts {
  explicit MapParts(const Launch& launch);

  int count = 1;
  std::function<void(const Arguments&, int part)> run;
};

}  // namespace spool::cpu
