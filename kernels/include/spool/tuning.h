#pragma once

// The winners among a GPU's matmul and convolution kernels. Contender::Fastest finds them, and
// from then on Contender::Default uses them in the plans that it builds.

#include <string>

#include "spool/product_mode.h"

namespace spool {

/// Both throw FileError, and then have changed nothing. The first GPU to open loads the file that
/// the environment variable SPOOL_TUNING names.
void save_tuning(const std::string& path);
void load_tuning(const std::string& path);

/// As "tensor-cores".
const char* to_string(Contender contender);

}  // namespace spool
