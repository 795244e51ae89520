#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "failure.h"

namespace spool {

/// Failures that wait to be thrown, oldest first. Only its constructor allocates.
class FailureList {
 public:
  FailureList() { failures_.reserve(capacity); }

  void add(std::shared_ptr<Failure> failure) {
    std::erase_if(failures_,
                  [&](const auto& known) { return known->is_reported || known == failure; });
    if (failures_.size() < capacity) failures_.push_back(std::move(failure));
  }

  /// The oldest that is still unreported, or null. The caller must throw it.
  std::shared_ptr<Failure> claim_oldest() {
    const auto oldest = std::ranges::find_if(
        failures_, [](const auto& failure) { return !failure->is_reported.exchange(true); });
    return oldest != failures_.end() ? *oldest : nullptr;
  }

  void add_all(const FailureList& other) {
    for (const auto& failure : other.failures_) add(failure);
  }

  void clear() { failures_.clear(); }

 private:
  static constexpr std::size_t capacity = 64;  // A program that never reads must not grow it.

  std::vector<std::shared_ptr<Failure>> failures_;
};

}  // namespace spool
