#pragma once

// What the C++ blocks of docs/autograd.md and docs/errors.md are compiled with. See pages.cmake.

#include <fstream>
#include <iostream>

#include "spool/spool.h"
#include "support/devices.h"

namespace spool::test {

/// Runs the block in an empty folder. Each .dot file that it writes must equal the one in
/// docs/tapes.
void check_page_case(const std::string& expected_output, void (*block)());

}  // namespace spool::test
