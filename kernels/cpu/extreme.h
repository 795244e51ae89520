#pragma once

#include "spool/launch.h"

namespace spool::cpu {

/// The routine of kernels::extreme_kernel.
Routine prepare_extreme(const Launch& launch);

}  // namespace spool::cpu
