#pragma once

#include <cstdint>
#include <span>

#include "spool/dtype.h"

namespace spool::parallel {

/// Adds two or more terms of `count` values each, in their order, so that all ranks get the same
/// bits. They are float32, float64 or int64, and need not be aligned.
void add_up(DType dtype, std::int64_t count, std::span<const void* const> terms, void* sum);

}  // namespace spool::parallel
