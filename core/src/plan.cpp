#include "plan.h"

#include <fmt/core.h>

#include <new>
#include <optional>

#include "spool/error.h"

namespace spool {
namespace {

std::string list_operands(const std::vector<Operand>& operands) {
  std::string text;
  for (const Operand& operand : operands) {
    if (!operand.present()) continue;
    text +=
        fmt::format("{}%{}{}", text.empty() ? "" : ", ", operand.slot, to_string(operand.shape));
  }
  return text;
}

}  // namespace

Plan::Plan(const Execution& execution) {
  Graph graph = execution.batch.decode();
  queued_launches_ = graph.launches.size();
  drop_dead_launches(graph);
  for (const Rewrite& rewrite : execution.backend.rewrites()) rewrite.apply(graph);

  const std::vector<int> last_use = last_uses(graph);
  steps_.reserve(graph.launches.size());
  for (Launch& launch : graph.launches) {
    launch.skippable = false;  // It may have absorbed launches that are not.
    steps_.emplace_back(std::move(launch), execution);
  }
  memory_ = {steps_, graph.slots, last_use, execution.backend};
  bases_.resize(graph.slots.size());
  if (!execution.backend.replays_graphs()) return;

  moving_inputs_ = {steps_, graph.slots};
  for (const Step& step : steps_) {
    for (const Operand& output : step.launch().outputs) {
      if (!output.present() || output.shape.numel() != 1) continue;
      const Slot& slot = graph.slots[output.slot];
      if (slot.fresh && slot.held && slot.local && slot.bytes == size_of(output.dtype)) {
        scalar_results_.push_back({output.slot, slot.bytes});
      }
    }
  }
}

bool Plan::try_run(const Execution& execution) {
  std::optional<Scratch> arena;
  std::byte* temporaries = nullptr;
  try {
    execution.failures.reserve(bases_.size());
    // The last run's addresses, where they are free, leave a GPU's graph as it is.
    if (execution.backend.replays_graphs()) {
      for (const int slot : memory_.stored_slots)
        execution.batch.try_allocate_at(slot, bases_[slot]);
    }
    const std::size_t copied_bytes = moving_inputs_.select(execution.batch);
    arena_ = arena.emplace(execution.backend, copied_bytes + memory_.arena_bytes, arena_).data();
    temporaries = arena_ + copied_bytes;
    for (const int slot : memory_.stored_slots) execution.batch.allocate(slot);
  } catch (const OutOfMemoryError&) {
    return false;
  } catch (const std::bad_alloc&) {
    return false;
  }
  for (const int slot : memory_.stored_slots) bases_[slot] = execution.batch.base(slot);

  bool has_started = false;
  const auto steps = [&] {
    has_started = true;
    moving_inputs_.copy(execution.backend, arena_, bases_);
    run_steps(execution, temporaries);
  };
  try {
    execution.backend.run_plan(replay_, std::ref(steps));
  } catch (...) {
    if (!has_started) return false;
    execution.failures.fail_batch();
  }
  return true;
}

void Plan::run_steps(const Execution& execution, std::byte* arena) {
  const auto blank = [&](Place place, std::size_t bytes) {
    std::byte* address = (place.lender < 0 ? arena : bases_[place.lender]) + place.offset;
    if (bytes > 0) execution.backend.mark_uninitialized(address, bytes);
    return address;
  };
  auto birth = memory_.births.begin();
  for (int position = 0; position < std::ssize(steps_); ++position) {
    for (; birth != memory_.births.end() && birth->step == position; ++birth) {
      bases_[birth->slot] = blank(birth->place, birth->blank_bytes);
    }
    const Step& step = steps_[position];
    std::byte* const workspace = blank(memory_.workspaces[position], step.workspace_bytes());
    execution.failures.run(step.launch(), [&] { step.run(execution, bases_, workspace); });
  }
  for (const auto& [slot, bytes] : scalar_results_) {
    execution.backend.mark_scalar_result(bases_[slot], bytes);
  }
}

std::size_t Plan::get_host_bytes() const {
  std::size_t bytes = sizeof(Plan);
  for (const Step& step : steps_) bytes += step.get_host_bytes();
  return bytes;
}

std::string Plan::describe() const {
  std::string text = fmt::format("{} launches as {} kernels, with an arena of {} bytes\n",
                                 queued_launches_, steps_.size(), memory_.arena_bytes);
  for (const Step& step : steps_) {
    const Launch& launch = step.launch();
    const std::string detail =
        launch.kernel->detail != nullptr ? launch.kernel->detail(launch) : "";
    text += fmt::format("  {} = {}{}({})\n", list_operands(launch.outputs), launch.kernel->name,
                        detail.empty() ? "" : "<" + detail + ">", list_operands(launch.inputs));
  }
  return text;
}

}  // namespace spool
