#pragma once

#include <cstddef>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "spool/runtime.h"

namespace spool {

class Backend;

/// Keeps a device's freed blocks for reuse, so that a steady step never asks the system for memory.
/// A block may be reused at once, because a back end runs its work in the order of issue.
class CachingAllocator {
 public:
  explicit CachingAllocator(Backend& backend) : backend_(backend) {}

  /// Throws OutOfMemoryError.
  void* allocate(std::size_t bytes);

  /// Allocates that very block, if it is among the latest of its size to be released.
  bool try_reuse(void* block, std::size_t bytes);
  void release(void* block, std::size_t bytes) noexcept;

  /// Throws OutOfMemoryError if not even an empty device could hold `bytes`.
  void check_possible(std::size_t bytes);

  MemoryStats stats();
  void reset_peak();
  void empty_cache();
  void set_limit(std::size_t bytes);

 private:
  std::size_t limit() const;
  void count_in_use(std::size_t bytes);
  void* reserve(std::size_t bytes);
  void release_cached();
  [[noreturn]] void throw_out_of_memory(std::size_t bytes) const;

  Backend& backend_;
  std::mutex mutex_;
  std::unordered_map<std::size_t, std::vector<void*>> cached_;  // By size class.
  MemoryStats stats_;
  std::size_t cached_bytes_ = 0;
  std::size_t most_in_use_ = 0;
  std::size_t user_limit_ = 0;
};

}  // namespace spool
