#pragma once

#include "harness.h"
#include "spool/device.h"

namespace bench {

/// The case as a user of Spool would write it.
Trial spool_trial(const Case& what, spool::Device device);

}  // namespace bench
