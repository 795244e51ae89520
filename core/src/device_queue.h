#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "batch.h"
#include "failure_list.h"
#include "failure_tracker.h"
#include "fault_log.h"
#include "plan_cache.h"

namespace spool {

/// The work that one thread has for one device. Other threads may make it run, never add to it.
///
/// Running a batch does not throw its failure. The failure waits here for the queue's own thread,
/// and in each storage that it left without values for any thread.
class Queue {
 public:
  explicit Queue(Backend& backend)
      : backend_(backend), batch_(backend.device()), faults_(backend), failures_(batch_) {}

  Backend& backend() const { return backend_; }

  /// Adds the launch, unless it must wait for another queue; then it returns false.
  bool try_append(const Request& request, bool is_in_group);

  /// Ends the open LaunchGroup, and keeps or removes its launches.
  void commit_group();
  void cancel_group();

  /// Runs the batch, and throws any unreported failure.
  void flush();

  /// These only run it: always, if it can raise a fault, or if it conflicts with this access.
  void start();
  void start_if_can_fault();
  void make_way(const Storage& storage, Access access);

  void throw_unreported_failure();
  void adopt_failure(const Storage& storage);
  void copy_failures_to(FailureList& list);

  std::string last_plan();
  std::size_t get_plan_bytes() const { return plans_.get_bytes(); }

  /// Does nothing while another thread uses the queue.
  void try_clear_plans();

 private:
  static void throw_urgent_failure(const Request& request);
  void report_failure();
  void run_batch_if_due();
  void run_batch();
  void run_launches();

  Backend& backend_;
  std::mutex mutex_;
  Batch batch_;
  FaultLog faults_;
  FailureTracker failures_;
  PlanCache plans_;
  FailureList unreported_;
  bool has_exposed_operand_ = false;
};

}  // namespace spool
