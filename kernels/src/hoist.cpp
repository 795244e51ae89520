#include "src/hoist.h"

#include <algorithm>

namespace spool::kernels {

void hoist(Graph& graph, Absorb absorb) {
  struct Use {
    int last_write = -1;
    int last_read = -1;
    int reads_to_come = 0;
  };
  std::vector<Use> uses(graph.slots.size());
  const auto for_each_use = [&](const std::vector<Operand>& operands, auto visit) {
    for (const Operand& operand : operands) {
      if (operand.present()) visit(uses[operand.slot]);
    }
  };
  for (const Launch& launch : graph.launches) {
    for_each_use(launch.inputs, [](Use& use) { ++use.reads_to_come; });
  }

  int host = -1;
  const IsDead is_dead = [&](int slot) {
    return graph.slots[slot].temporary() && uses[slot].reads_to_come == 0 &&
           uses[slot].last_read <= host;
  };
  int kept = 0;
  int last_check = -1;
  for (Launch& launch : graph.launches) {
    host = launch.guarded ? last_check : -1;
    for_each_use(launch.inputs, [&](Use& use) {
      --use.reads_to_come;
      host = std::max(host, use.last_write);
    });
    for_each_use(launch.outputs,
                 [&](const Use& use) { host = std::max({host, use.last_write, use.last_read}); });

    const bool absorbed = host >= 0 && absorb(graph.launches[host], launch, is_dead);
    const int position = absorbed ? host : kept++;
    for_each_use(launch.inputs,
                 [&](Use& use) { use.last_read = std::max(use.last_read, position); });
    for_each_use(launch.outputs, [&](Use& use) { use.last_write = position; });
    if (launch.kernel->throw_fault != nullptr) last_check = position;
    if (!absorbed && &launch != &graph.launches[position])
      graph.launches[position] = std::move(launch);
  }
  graph.launches.resize(kept);
}

}  // namespace spool::kernels
