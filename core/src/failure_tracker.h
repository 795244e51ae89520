#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <vector>

#include "batch.h"
#include "failure.h"

namespace spool {

/// Follows the failures of one flush through the launches that depend on them.
class FailureTracker {
 public:
  explicit FailureTracker(Batch& batch) : batch_(batch) {}

  /// Allocates all that the other members need, so that none of them throws.
  void reserve(std::size_t slot_count);

  /// Calls `run_launch` unless a failure rules the launch out, and records what it throws.
  template <class Function>
  void run(const Launch& launch, Function run_launch) {
    if (has_failed() && must_skip(launch)) return skip(launch);
    try {
      run_launch();
    } catch (...) {
      record_current_exception(batch_.origin(launch.source));
      return invalidate_outputs(launch);
    }
    if (has_failed()) validate_overwritten(launch);
  }

  bool has_failed() const { return failure_->error != nullptr; }

  /// Call it in a catch block. Only the first error is kept.
  void record_current_exception(const Origin& origin, bool is_fault = false);

  /// Call it in a catch block, for an error that leaves unknown which launches ran.
  void fail_batch();

  bool reads_invalid(const Launch& launch) const;
  bool must_skip(const Launch& launch) const { return launch.guarded || reads_invalid(launch); }

  /// The launch did not run.
  void skip(const Launch& launch);
  void invalidate_outputs(const Launch& launch);

  /// The launch ran on valid inputs.
  void validate_overwritten(const Launch& launch);

  /// Marks the storages that are now invalid as lost, and starts a new pass over the launches.
  void mark_invalid_as_lost();

  /// Ends the flush. Returns null if nothing failed.
  std::shared_ptr<Failure> take_failure();

 private:
  Batch& batch_;
  std::shared_ptr<Failure> failure_;
  std::vector<bool> is_invalid_;  // By slot.
};

/// Unwinding from the first attempt frees what it allocated, which is often enough.
template <class Function>
void retry_once_on_bad_alloc(Function function) {
  try {
    function();
  } catch (const std::bad_alloc&) {
    function();
  }
}

/// The OutOfMemoryError that stands for a std::bad_alloc.
[[noreturn]] void throw_out_of_host_memory();

}  // namespace spool
