#include "fault_log.h"

#include "spool/context.h"

namespace spool {
namespace {

bool has_raised(const FaultRecord& record, const Launch& launch) {
  const std::int32_t ticket = FaultLog::get_ticket(launch);
  return launch.kernel->throw_fault != nullptr &&
         (ticket == record.first.ticket ||
          (record.raised_bits[FaultRecord::get_word_index(ticket)] &
           FaultRecord::get_bit(ticket)) != 0);
}

// The plan may have fused the launches, so their dependencies come from the batch as it was queued.
void trace_faults(const FaultRecord& record, const Batch& batch, FailureTracker& failures) {
  const Graph graph = batch.decode();
  const Launch& first = graph.launches.at(record.first.ticket - 1);
  try {
    const OpScope scope(batch.origin(first.source));
    first.kernel->throw_fault(record.first);
  } catch (...) {
    failures.record_current_exception(batch.origin(first.source), /*is_fault=*/true);
  }
  for (const Launch& launch : graph.launches) {
    if (launch.guarded) continue;
    if (has_raised(record, launch) || failures.reads_invalid(launch)) {
      failures.invalidate_outputs(launch);
    } else {
      failures.validate_overwritten(launch);
    }
  }
}

}  // namespace

FaultLog::FaultLog(Backend& backend)
    : backend_(backend),
      record_(static_cast<FaultRecord*>(backend.memory().allocate(sizeof(FaultRecord)))) {}

FaultLog::~FaultLog() { backend_.memory().release(record_, sizeof(FaultRecord)); }

void FaultLog::clear_if_raised() {
  static constexpr FaultRecord no_faults;
  if (may_be_raised_) backend_.upload(record_, &no_faults, sizeof(FaultRecord));
  may_be_raised_ = false;
}

void FaultLog::collect(const Batch& batch, FailureTracker& failures) {
  may_be_raised_ = true;
  FaultRecord record;
  backend_.download(&record.first, word(), sizeof(Fault));
  may_be_raised_ = record.first.ticket != 0;
  if (!may_be_raised_) return;
  backend_.download(&record, record_, sizeof(FaultRecord));
  retry_once_on_bad_alloc([&] { trace_faults(record, batch, failures); });
}

}  // namespace spool
