#pragma once

#include <cstddef>

namespace spool::cpu {

/// Memory for std::free, or null. A large block asks for huge pages: they fault and miss the TLB
/// far less often, and spread evenly over the second-level cache.
void* allocate_pages(std::size_t bytes);

}  // namespace spool::cpu
