#pragma once

// Why a tape cannot give a gradient.

#include "leaf.h"

namespace spool::autograd {

/// As "'0.weight'", "the output of relu" or "an input of mul".
std::string describe_saved(const Origin& saver, const Saved& saved);

[[noreturn]] void throw_overwritten(const Origin& saver, const Saved& saved);
[[noreturn]] void throw_freed(const Node& node);
[[noreturn]] void throw_replaced(const Leaf& leaf);

}  // namespace spool::autograd
