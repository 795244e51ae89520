#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "memory_plan.h"
#include "moving_inputs.h"
#include "step.h"

namespace spool {

/// A batch compiled for its back end. It serves every batch that has the same signature.
class Plan {
 public:
  explicit Plan(const Execution& execution);

  /// Allocates everything, then runs. Returns false, having run nothing, if memory is short.
  /// It passes a step's error to the execution's `failures`.
  bool try_run(const Execution& execution);

  std::string describe() const;
  std::size_t get_host_bytes() const;

 private:
  void run_steps(const Execution& execution, std::byte* arena);

  std::vector<Step> steps_;
  MemoryPlan memory_;
  std::vector<std::byte*> bases_;
  std::byte* arena_ = nullptr;                               // Where it last was.
  std::vector<std::pair<int, std::size_t>> scalar_results_;  // Their slots and bytes.
  MovingInputs moving_inputs_;
  std::unique_ptr<Replay> replay_;
  std::size_t queued_launches_ = 0;
};

}  // namespace spool
