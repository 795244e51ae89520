#pragma once

// Several launches as the members of one. It lists their operands and scalars one member after
// another, so the planner sees all that they touch.

#include <vector>

#include "spool/launch.h"

namespace spool::kernels {

/// A launch of `kernel` with one member so far.
Launch begin_joined(const Kernel& kernel, const Launch& first);

void add_member(Launch& joined, const Launch& member);

std::vector<Launch> members_of(const Launch& joined);

}  // namespace spool::kernels
