#pragma once

#include <utility>

#include "spool/context.h"

namespace spool {

/// Replaces the thread's Context for its lifetime.
class ContextScope {
 public:
  explicit ContextScope(const Context& inner) : outer_(std::exchange(context(), inner)) {}
  ~ContextScope() { context() = outer_; }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  Context outer_;
};

}  // namespace spool
