#pragma once

// For test cases that change the state of the whole process, or that observe its exit.

#include <functional>

namespace spool::test {

/// Starts this program again for the current test case alone, and calls `body` in that process.
/// Its assertions must pass and its exit status must be 0. The case's name must have no comma.
void run_in_subprocess(const std::function<void()>& body);

/// Calls `predicate` in the child of a fork(), and returns its result.
bool evaluate_in_forked_child(const std::function<bool()>& predicate);

}  // namespace spool::test
