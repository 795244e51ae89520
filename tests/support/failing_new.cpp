#include "support/failing_new.h"

#include <algorithm>
#include <cstdlib>
#include <new>

namespace {

constinit thread_local std::int64_t calls_before_failure = 0;
constinit thread_local std::int64_t remaining_failures = 0;
constinit thread_local bool has_new_thrown = false;

}  // namespace

// The sanitizers replace every form, so each that pairs with these deletes is replaced here.
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(std::max<std::size_t>(bytes, 1));
}

void* operator new(std::size_t bytes) {
  if (remaining_failures > 0 && calls_before_failure-- <= 0) {
    --remaining_failures;
    has_new_thrown = true;
    throw std::bad_alloc();
  }
  if (void* block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }

namespace spool::test {

FailingNew::FailingNew(std::int64_t first, std::int64_t count) {
  calls_before_failure = first;
  remaining_failures = count;
  has_new_thrown = false;
}

FailingNew::~FailingNew() { remaining_failures = 0; }

bool FailingNew::has_thrown() { return has_new_thrown; }

}  // namespace spool::test
