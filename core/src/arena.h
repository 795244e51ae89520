#pragma once

// Lays buffers with known lifetimes into as little memory as it can find.

#include <cstddef>
#include <span>
#include <vector>

namespace spool {

/// Memory that is needed from one step of a plan to another, both included.
struct Buffer {
  std::size_t bytes;
  int first_step;
  int last_step;
};

/// A result's storage. It is allocated before the plan runs, and is idle until its first use.
struct Lender {
  int slot;
  std::size_t bytes;
  int first_step;
};

struct Place {
  int lender = -1;  ///< The lender's slot, or -1 for the arena.
  std::size_t offset = 0;
};

struct ArenaLayout {
  ArenaLayout(std::span<const Buffer> buffers, std::span<const Lender> lenders);

  std::vector<Place> places;  ///< One for each buffer.
  std::size_t bytes = 0;      ///< The size of the arena.
};

}  // namespace spool
