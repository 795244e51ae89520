#include "cuda/slot_uses.h"

#include <algorithm>

namespace spool::gpu::inline SPOOL_TARGET {

SlotUses::SlotUses(Graph& graph) : graph_(graph), uses_(graph.slots.size()) {
  for (int position = 0; position < std::ssize(graph.launches); ++position) {
    for (const Operand& input : graph.launches[position].inputs) {
      if (input.present()) ++uses_[input.slot].read_count;
    }
    for (const Operand& output : graph.launches[position].outputs) {
      if (!output.present()) continue;
      ++uses_[output.slot].write_count;
      uses_[output.slot].last_write = position;
    }
  }
}

Launch* SlotUses::find_last_writer(int slot) const {
  return uses_[slot].last_write < 0 ? nullptr : &graph_.launches[uses_[slot].last_write];
}

Launch* SlotUses::find_private_producer(const Operand& operand) const {
  const Use& use = uses_[operand.slot];
  if (!graph_.slots[operand.slot].temporary() || use.read_count != 1 || use.write_count != 1) {
    return nullptr;
  }
  Launch& producer = graph_.launches[use.last_write];
  const bool keeps_inputs = std::ranges::all_of(producer.inputs, [&](const Operand& input) {
    return !input.present() || uses_[input.slot].last_write < use.last_write;
  });
  return keeps_inputs && producer.outputs.size() == 1 ? &producer : nullptr;
}

}  // namespace spool::gpu::inline SPOOL_TARGET
