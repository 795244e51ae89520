#include "spool/graph.h"

#include <algorithm>

namespace spool {

void drop_dead_launches(Graph& graph) {
  std::vector<bool> needed;
  needed.reserve(graph.slots.size());
  for (const Slot& slot : graph.slots) needed.push_back(slot.held);

  for (auto position = std::ssize(graph.launches) - 1; position >= 0; --position) {
    Launch& launch = graph.launches[position];
    // A kernel that checks values runs even if its result is unused: the error is its result too.
    const bool live =
        launch.kernel->throw_fault != nullptr ||
        std::any_of(launch.outputs.begin(), launch.outputs.end(),
                    [&](const Operand& out) { return out.present() && needed[out.slot]; });
    if (!live) {
      launch.kernel = nullptr;
      continue;
    }
    for (const Operand& input : launch.inputs) {
      if (input.present()) needed[input.slot] = true;
    }
  }
  std::erase_if(graph.launches, [](const Launch& launch) { return launch.kernel == nullptr; });
}

}  // namespace spool
