#pragma once

#include <cstdint>

#include "cpu/workers.h"

namespace spool::cpu {

inline constexpr Index philox_batch = 64;

/// Uniform samples of `count` Philox blocks from `first` on. Row i gets each block's sample i.
/// The count is a multiple of 16.
void uniform_blocks(float (&samples)[4][philox_batch], std::uint64_t seed, std::uint64_t stream,
                    Index first, Index count);

}  // namespace spool::cpu
