#pragma once

#include "step.h"

namespace spool {

/// Runs a sealed batch one launch at a time, unfused: in eager mode, or when its plan cannot be
/// built or does not fit. It passes a launch's error to the execution's `failures`, and runs the
/// launches that do not depend on that one. If it throws std::bad_alloc, nothing has run.
void run_unplanned(const Execution& execution);

}  // namespace spool
