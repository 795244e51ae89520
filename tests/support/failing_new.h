#pragma once

// A program that links failing_new.cpp has its operator new.

#include <cstdint>

namespace spool::test {

/// During its life, `count` calls of operator new on this thread throw, from call number `first`.
class FailingNew {
 public:
  FailingNew(std::int64_t first, std::int64_t count);
  ~FailingNew();
  FailingNew(const FailingNew&) = delete;
  FailingNew& operator=(const FailingNew&) = delete;

  /// Whether a call has thrown since this thread made its latest FailingNew.
  static bool has_thrown();
};

}  // namespace spool::test
