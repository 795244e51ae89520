#include "failure_tracker.h"

#include <algorithm>
#include <utility>

#include "spool/error.h"

namespace spool {

void throw_out_of_host_memory() {
  throw OutOfMemoryError(
      "the host is out of memory for planning queued ops.",
      {{"fix", "drop tensors that are no longer needed, or call empty_cache()"}});
}

void FailureTracker::reserve(std::size_t slot_count) {
  if (failure_ == nullptr) failure_ = std::make_shared<Failure>();
  if (slot_count > is_invalid_.size()) is_invalid_.resize(slot_count);
}

void FailureTracker::record_current_exception(const Origin& origin, bool is_fault) {
  if (has_failed()) return;
  failure_->origin = origin;
  failure_->is_fault = is_fault;
  try {
    try {
      throw;
    } catch (const std::bad_alloc&) {
      const OpScope scope(origin);
      throw_out_of_host_memory();
    }
  } catch (...) {
    failure_->error = std::current_exception();
  }
}

void FailureTracker::fail_batch() {
  record_current_exception({});
  for (int slot = 0; slot < batch_.get_slot_count(); ++slot) {
    if (batch_.has_required_write(slot)) is_invalid_[slot] = true;
  }
}

bool FailureTracker::reads_invalid(const Launch& launch) const {
  return std::ranges::any_of(launch.inputs, [&](const Operand& input) {
    return input.present() && is_invalid_[input.slot];
  });
}

void FailureTracker::skip(const Launch& launch) {
  // Such a launch updates values that remain valid without it.
  if (launch.guarded || launch.skippable) return;
  for (const Operand& output : launch.outputs) {
    if (output.present() && batch_.has_required_write(output.slot)) is_invalid_[output.slot] = true;
  }
}

void FailureTracker::invalidate_outputs(const Launch& launch) {
  for (const Operand& output : launch.outputs) {
    if (output.present()) is_invalid_[output.slot] = true;
  }
}

void FailureTracker::validate_overwritten(const Launch& launch) {
  if (launch.guarded) return;
  for (const Operand& output : launch.outputs) {
    if (output.present() && batch_.covers_storage(output)) is_invalid_[output.slot] = false;
  }
}

void FailureTracker::mark_invalid_as_lost() {
  if (!has_failed()) return;
  for (int slot = 0; slot < std::ssize(is_invalid_); ++slot) {
    if (is_invalid_[slot]) batch_.mark_lost(slot, failure_);
    is_invalid_[slot] = false;
  }
}

std::shared_ptr<Failure> FailureTracker::take_failure() {
  mark_invalid_as_lost();
  return has_failed() ? std::exchange(failure_, nullptr) : nullptr;
}

}  // namespace spool
