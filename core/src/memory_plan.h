#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "arena.h"
#include "step.h"

namespace spool {

/// Where the slots and workspaces of a plan's steps lie.
struct MemoryPlan {
  MemoryPlan() = default;
  MemoryPlan(std::span<const Step> steps, std::span<const Slot> slots,
             std::span<const int> last_use, const Backend& backend);

  /// A slot's first use.
  struct Birth {
    int slot;
    int step;
    Place place;              ///< For a stored slot, its own storage.
    std::size_t blank_bytes;  ///< How much of it holds no values then.
  };

  std::vector<int> stored_slots;  ///< Those that live in their own storage.
  std::vector<Birth> births;      ///< Of the fresh slots on this device, in order.
  std::vector<Place> workspaces;  ///< One for each step.
  std::size_t arena_bytes = 0;
};

}  // namespace spool
