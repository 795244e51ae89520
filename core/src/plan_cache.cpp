#include "plan_cache.h"

#include <algorithm>

namespace spool {

Plan& PlanCache::find_or_build(Signature signature, const Execution& execution) {
  // No hash is needed: a loop finds its plan among the first few, and others differ early.
  const int threads = get_num_threads();
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.threads == threads && std::equal(signature.begin(), signature.end(),
                                                  entry.signature.begin(), entry.signature.end());
  });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    found->reused = true;
    return found->plan;
  }

  constexpr std::size_t most_plans = 256;
  constexpr std::size_t max_bytes = std::size_t{64} << 20;
  entries_.push_front({{signature.begin(), signature.end()}, threads, Plan(execution)});
  Entry& entry = entries_.front();
  entry.bytes = signature.size_bytes() + entry.plan.get_host_bytes();
  bytes_ += entry.bytes;
  while (entries_.size() > most_plans || (bytes_ > max_bytes && entries_.size() > 1)) {
    evict();
  }
  return entry.plan;
}

void PlanCache::clear() {
  entries_.clear();
  bytes_ = 0;
}

// A cycle of more plans than fit would find none of them if the oldest always went. So a newcomer
// usually goes instead, and only now and then the oldest, to let the cache follow a program.
void PlanCache::evict() {
  auto victim = std::prev(entries_.end());
  if (++evictions_ % 16 != 0) {
    const auto newcomer = std::find_if(std::next(entries_.begin()), entries_.end(),
                                       [](const Entry& entry) { return !entry.reused; });
    if (newcomer != entries_.end()) victim = newcomer;
  }
  bytes_ -= victim->bytes;
  entries_.erase(victim);
}

}  // namespace spool
