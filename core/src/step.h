#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "batch.h"
#include "failure_tracker.h"
#include "fault_log.h"
#include "spool/backend.h"

namespace spool {

/// What the steps of one flush run against.
struct Execution {
  Backend& backend;
  Batch& batch;
  FaultLog& faults;
  FailureTracker& failures;
};

/// Device memory for the length of a scope.
class Scratch {
 public:
  /// It takes the block `preferred` if that is free.
  Scratch(Backend& backend, std::size_t bytes, std::byte* preferred = nullptr)
      : backend_(backend), bytes_(bytes), data_(preferred) {
    if (bytes > 0 && preferred != nullptr && backend.memory().try_reuse(preferred, bytes)) return;
    data_ = bytes > 0 ? static_cast<std::byte*>(backend.memory().allocate(bytes)) : nullptr;
  }
  ~Scratch() {
    if (data_ != nullptr) backend_.memory().release(data_, bytes_);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::byte* data() const { return data_; }

 private:
  Backend& backend_;
  std::size_t bytes_;
  std::byte* data_;
};

/// A launch with the routine that its back end made for it.
class Step {
 public:
  Step(Launch launch, const Execution& execution);

  const Launch& launch() const { return launch_; }
  std::size_t workspace_bytes() const { return routine_.workspace_bytes; }
  std::span<const Overwrite> overwrites() const { return routine_.overwrites; }

  /// The host memory that it holds.
  std::size_t get_host_bytes() const;

  /// `bases` has the address of each slot.
  void run(const Execution& execution, std::span<std::byte* const> bases,
           std::byte* workspace) const;

 private:
  struct Address {
    int slot;
    std::int64_t offset_bytes;
  };

  Launch launch_;
  Routine routine_;
  std::vector<Address> addresses_;  // Operands are large, and a run needs only this of them.

  // Filled by each run. A fused launch may be past the limits of a queued one.
  mutable std::vector<void*> pointers_;
  mutable std::vector<Scalar> scalars_;
};

/// Calls `visit` with the slot of each operand that is present.
template <class Visit>
void for_each_slot(const Launch& launch, Visit visit) {
  for (const auto* operands : {&launch.inputs, &launch.outputs}) {
    for (const Operand& operand : *operands) {
      if (operand.present()) visit(operand.slot);
    }
  }
}

/// For each slot, the position of the last launch that uses it, or -1.
std::vector<int> last_uses(const Graph& graph);

}  // namespace spool
