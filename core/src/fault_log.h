#pragma once

#include <cstdint>

#include "batch.h"
#include "failure_tracker.h"
#include "spool/backend.h"

namespace spool {

/// One queue's FaultRecord. It is read and cleared at the end of each flush that can raise a fault.
class FaultLog {
 public:
  explicit FaultLog(Backend& backend);
  ~FaultLog();
  FaultLog(const FaultLog&) = delete;
  FaultLog& operator=(const FaultLog&) = delete;

  Fault* word() const { return &record_->first; }

  /// The ticket with which this launch signs a fault.
  static std::int32_t get_ticket(const Launch& launch) { return launch.source + 1; }

  /// Call it before a batch runs.
  void clear_if_raised();

  /// Waits for the batch's launches that can raise a fault, and passes their faults to `failures`.
  void collect(const Batch& batch, FailureTracker& failures);

 private:
  Backend& backend_;
  FaultRecord* record_;
  bool may_be_raised_ = true;
};

}  // namespace spool
