#pragma once

#include <atomic>
#include <cstddef>
#include <list>

#include "plan.h"

namespace spool {

/// The plans that one queue used last, by signature.
class PlanCache {
 public:
  /// The plan for the execution's batch, which is sealed with `signature`.
  Plan& find_or_build(Signature signature, const Execution& execution);

  const Plan* latest() const { return entries_.empty() ? nullptr : &entries_.front().plan; }

  /// Any thread may call it at any time.
  std::size_t get_bytes() const { return bytes_.load(std::memory_order_relaxed); }

  void clear();

 private:
  struct Entry {
    std::vector<std::int64_t> signature;
    int threads;  // CPU routines divide their work when they are made.
    Plan plan;
    std::size_t bytes = 0;
    bool reused = false;
  };

  void evict();

  std::list<Entry> entries_;  // Most recently used first.
  std::atomic<std::size_t> bytes_ = 0;
  std::size_t evictions_ = 0;
};

}  // namespace spool
