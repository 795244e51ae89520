#include "unplanned.h"

#include <algorithm>
#include <optional>

namespace spool {
namespace {

/// Consecutive launches that all get their routines and memory before the first of them runs.
void run_together(std::span<const Launch> launches, const Execution& execution,
                  std::vector<std::byte*>& bases) {
  FailureTracker& failures = execution.failures;
  std::vector<Step> steps;
  std::optional<Scratch> workspace;
  const auto prepare_steps = [&] {
    steps.clear();
    std::size_t workspace_bytes = 0;
    for (const Launch& launch : launches) {
      const OpScope scope(execution.batch.origin(launch.source));
      workspace_bytes =
          std::max(workspace_bytes, steps.emplace_back(launch, execution).workspace_bytes());
      for_each_slot(launch, [&](int slot) {
        execution.batch.allocate(slot);
        bases[slot] = execution.batch.base(slot);
      });
    }
    const OpScope scope(execution.batch.origin(launches.front().source));
    workspace.emplace(execution.backend, workspace_bytes);
  };
  try {
    if (!failures.has_failed() || !failures.must_skip(launches.front())) {
      retry_once_on_bad_alloc(prepare_steps);
    }
  } catch (...) {
    failures.record_current_exception(execution.batch.origin(launches.front().source));
  }
  if (!workspace) {
    for (const Launch& launch : launches) failures.skip(launch);
    return;
  }
  for (const Step& step : steps) {
    failures.run(step.launch(), [&] { step.run(execution, bases, workspace->data()); });
  }
}

}  // namespace

void run_unplanned(const Execution& execution) {
  Graph graph = execution.batch.decode();
  drop_dead_launches(graph);
  const std::vector<int> last_use = last_uses(graph);
  std::vector<std::byte*> bases(graph.slots.size());

  const std::span<const Launch> launches = graph.launches;
  for (int begin = 0, end = 0; begin < std::ssize(launches); begin = end) {
    // An optimizer's updates must all run, or none.
    ++end;
    while (launches[begin].guarded && end < std::ssize(launches) && launches[end].guarded) ++end;
    const std::span group = launches.subspan(begin, end - begin);
    run_together(group, execution, bases);
    for (const Launch& launch : group) {
      for_each_slot(launch, [&](int slot) {
        if (last_use[slot] < end && !graph.slots[slot].held) execution.batch.release(slot);
      });
    }
  }
}

}  // namespace spool
