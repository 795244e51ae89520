#pragma once

#include <span>

#include "spool/backend.h"
#include "spool/gpu/runtime.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// The kernel behind Backend::copy_ranges().
KernelCall make_copy_call(std::span<const CopyRange> ranges);

}  // namespace spool::gpu::inline SPOOL_TARGET
