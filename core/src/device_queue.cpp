#include "device_queue.h"

#include <new>
#include <utility>

#include "unplanned.h"

namespace spool {
namespace {

bool covers_storage(const Array& array) {
  return array.numel() * size_of(array.dtype()) == array.storage()->bytes() &&
         !array.overlaps_itself();
}

/// A lost storage that the launch reads, or writes in part. Null if there is none.
const Storage* find_lost_dependency(const Request& request) {
  for (const Array* input : request.inputs) {
    if (input->defined() && input->storage()->is_lost()) return input->storage().get();
  }
  for (const Array* output : request.outputs) {
    if (output->defined() && output->storage()->is_lost() &&
        (request.guarded || !covers_storage(*output))) {
      return output->storage().get();
    }
  }
  return nullptr;
}

}  // namespace

bool Queue::try_append(const Request& request, bool is_in_group) {
  const std::lock_guard lock(mutex_);
  bool is_exposed = false;
  bool has_lost_operand = false;
  const auto ready = [&](std::span<const Array* const> arrays, Access access) {
    for (const Array* array : arrays) {
      if (!array->defined()) continue;
      const Storage& storage = *array->storage();
      if (batch_.blocked_elsewhere(storage, access)) return false;
      has_lost_operand = has_lost_operand || storage.is_lost();
      is_exposed = is_exposed || storage.exposures_.load(std::memory_order_relaxed) > 0;
    }
    return true;
  };
  if (!ready(request.inputs, Access::Read) || !ready(request.outputs, Access::Write)) return false;

  // Until a failure is reported, ops pass it on to their results as if it were still queued. So a
  // program throws at the same line wherever the queue happens to be flushed.
  std::shared_ptr<Failure> failure;
  if (const Storage* lost = has_lost_operand ? find_lost_dependency(request) : nullptr) {
    if (is_in_group || lost->failure_->is_reported) lost->throw_lost();
    if (request.guarded || request.skippable) return true;
    failure = lost->failure_;
  } else {
    if (is_in_group) batch_.begin_group();
    batch_.append(request);
    has_exposed_operand_ = has_exposed_operand_ || is_exposed;
  }
  for (const Array* output : request.outputs) {
    if (!output->defined()) continue;
    output->storage()->mark_written();
    if (has_lost_operand) output->storage()->set_failure(failure);
  }
  if (is_in_group) return true;
  run_batch_if_due();
  if (is_exposed || is_eager()) throw_urgent_failure(request);
  return true;
}

// The owner of exposed memory reads it unchecked, and a launch that is not deferred throws at its
// own line if it cannot start.
void Queue::throw_urgent_failure(const Request& request) {
  for (const Array* output : request.outputs) {
    if (!output->defined() || !output->storage()->is_lost()) continue;
    const Storage& storage = *output->storage();
    if (storage.exposures_ > 0 || !storage.failure_->is_fault) storage.throw_lost();
  }
}

void Queue::commit_group() {
  const std::lock_guard lock(mutex_);
  if (!batch_.has_open_group()) return;
  batch_.commit_group();
  run_batch_if_due();
}

void Queue::cancel_group() {
  const std::lock_guard lock(mutex_);
  batch_.cancel_group();
}

void Queue::run_batch_if_due() {
  if (has_exposed_operand_ || batch_.full() || is_eager()) run_batch();
}

// It throws only if nothing has run.
void Queue::run_launches() {
  const Execution execution{backend_, batch_, faults_, failures_};
  const Signature signature = batch_.seal();
  failures_.reserve(batch_.get_slot_count());
  faults_.clear_if_raised();
  Plan* plan = nullptr;
  try {
    if (!is_eager()) plan = &plans_.find_or_build(signature, execution);
  } catch (const std::bad_alloc&) {
    plans_.clear();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // Run alone, the launch at fault throws this again, and the others are not lost with it.
  }
  if (plan == nullptr || !plan->try_run(execution)) run_unplanned(execution);
}

void Queue::run_batch() {
  if (batch_.empty()) return batch_.clear();
  try {
    retry_once_on_bad_alloc([&] { run_launches(); });
  } catch (const std::bad_alloc&) {
    throw_out_of_host_memory();  // The batch stays queued.
  } catch (...) {
    failures_.fail_batch();
  }
  failures_.mark_invalid_as_lost();
  try {
    if (batch_.can_fault()) faults_.collect(batch_, failures_);
  } catch (...) {
    failures_.fail_batch();
  }
  if (std::shared_ptr<Failure> failure = failures_.take_failure())
    unreported_.add(std::move(failure));
  batch_.clear();
  if (std::exchange(has_exposed_operand_, false)) backend_.synchronize();
}

void Queue::flush() {
  const std::lock_guard lock(mutex_);
  // A flush that throws must not have run the open group.
  if (batch_.has_open_group()) report_failure();
  run_batch();
  report_failure();
}

void Queue::start() {
  const std::lock_guard lock(mutex_);
  run_batch();
}

void Queue::start_if_can_fault() {
  const std::lock_guard lock(mutex_);
  if (batch_.can_fault()) run_batch();
}

void Queue::make_way(const Storage& storage, Access access) {
  // The lock is held while a plan runs, and an unrelated thread must not wait for that.
  if (!batch_.may_block(storage, access)) return;
  const std::lock_guard lock(mutex_);
  if (batch_.blocks(storage, access)) run_batch();
}

void Queue::throw_unreported_failure() {
  const std::lock_guard lock(mutex_);
  report_failure();
}

// One error covers all the work so far, as if that had been a single flush.
void Queue::report_failure() {
  const std::shared_ptr<Failure> failure = unreported_.claim_oldest();
  unreported_.clear();
  if (failure != nullptr) std::rethrow_exception(failure->error);
}

void Queue::adopt_failure(const Storage& storage) {
  const std::lock_guard lock(mutex_);
  unreported_.add(storage.failure_);
}

void Queue::copy_failures_to(FailureList& list) {
  const std::lock_guard lock(mutex_);
  list.add_all(unreported_);
}

std::string Queue::last_plan() {
  const std::lock_guard lock(mutex_);
  return plans_.latest() != nullptr ? plans_.latest()->describe() : "";
}

void Queue::try_clear_plans() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock) plans_.clear();
}

}  // namespace spool
