#pragma once

// A map that only copies, casts or fills needs no buffer between its input and its output.

#include "spool/launch.h"

namespace spool::cpu {

bool is_plain_copy(const Launch& launch);
Routine plain_copy(const Launch& launch);

}  // namespace spool::cpu
