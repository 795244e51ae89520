#pragma once

#include <fmt/core.h>

#include <limits>

#include "spool/error.h"

namespace spool::optim {

/// Throws ValueError unless `value` is at least 0 and below `limit`.
inline void check_option(const char* name, double value,
                         double limit = std::numeric_limits<double>::infinity()) {
  if (value >= 0 && value < limit) return;
  throw ValueError(
      fmt::format("{} must be at least 0 and below {}, but is {}.", name, limit, value));
}

}  // namespace spool::optim
