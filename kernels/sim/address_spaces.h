#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "sim/timeline.h"
#include "spool/sim/pointer.h"

namespace spool::sim {

/// Who owns each block of simulated memory, and which streams used it last. Not thread-safe.
class AddressSpaces {
 public:
  static constexpr int pinned_host = -1;
  static constexpr std::size_t capacity = std::size_t{8} << 30;  ///< Of each owner.

  /// Poisoned memory, or null.
  void* allocate(int owner, std::size_t bytes);
  void release(void* block);

  /// Notes that the task that ends at `when` will use `range`. Throws DeviceError, on behalf of
  /// `user`, unless `owner` owns it and every conflicting use is among what the task `knows`.
  void use(const Range& range, int owner, Moment when, const Knowledge& knows, const char* user);

 private:
  struct Block {
    std::size_t bytes;
    int owner;
    Moment written;
    std::map<Timeline*, std::uint64_t> read;
  };

  std::map<std::uintptr_t, Block> blocks_;
  std::map<int, std::size_t> used_;
};

}  // namespace spool::sim
