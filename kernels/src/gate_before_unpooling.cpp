#include "spool/kernels/map.h"
#include "spool/kernels/pool.h"
#include "spool/kernels/rewrites.h"

namespace spool::kernels {
namespace {

bool is_gate(const Launch& launch) {
  if (launch.kernel != &map_kernel || launch.guarded || launch.inputs.size() != 2 ||
      launch.outputs.size() != 1) {
    return false;
  }
  const auto program = launch.attributes<MapProgram>();
  const auto& [formula, arguments] = program.steps[0];
  return program.step_count == 1 && formula == Formula::ReluGate && arguments[0] == 0 &&
         arguments[1] == 1 && program.results[0] == MapProgram::first_step &&
         program.compute == launch.inputs[0].dtype;
}

}  // namespace

// Only a window's winner gets a gradient, and its value is the pool's output. So
//   gate(unpool(dy), x)   is   unpool(gate(dy, y))   where y = pool(x).
void gate_before_unpooling(Graph& graph) {
  std::vector<Launch>& launches = graph.launches;
  std::vector<int> reads(graph.slots.size());
  for (const Launch& launch : launches) {
    for (const Operand& input : launch.inputs) {
      if (input.present()) ++reads[input.slot];
    }
  }
  std::vector<int> last_write(graph.slots.size(), -1);
  for (int position = 0; position < std::ssize(launches); ++position) {
    for (const Operand& output : launches[position].outputs) {
      if (output.present()) last_write[output.slot] = position;
    }
    Launch& unpool = launches[position];
    if (unpool.kernel != &max_pool_grad_kernel || position + 1 == std::ssize(launches)) continue;
    Launch& gate = launches[position + 1];
    const int pooled_at = last_write[unpool.inputs[1].slot];
    if (!is_gate(gate) || pooled_at < 0 || launches[pooled_at].kernel != &max_pool_kernel) continue;

    const Launch& pool = launches[pooled_at];
    const Operand& x = pool.inputs[0];
    const Operand& y = pool.outputs[0];
    const Operand& between = unpool.outputs[0];
    const Operand& result = gate.outputs[0];
    if (gate.inputs[0] != between || gate.inputs[1] != x || unpool.inputs[1] != pool.outputs[1] ||
        unpool.attribute_words != pool.attribute_words || last_write[y.slot] != pooled_at ||
        last_write[x.slot] > pooled_at || !graph.slots[between.slot].temporary() ||
        reads[between.slot] != 1 || between.shape != x.shape || result.shape != x.shape ||
        result.dtype != between.dtype || y.dtype != between.dtype ||
        result.slot == unpool.inputs[1].slot) {
      continue;
    }
    Operand gated = y;
    gated.slot = static_cast<int>(graph.slots.size());
    gated.offset = 0;
    gated.strides = contiguous_strides(y.shape);
    graph.slots.push_back({.fresh = true, .bytes = y.shape.numel() * size_of(y.dtype)});
    reads.push_back(1);
    last_write.push_back(position);
    ++reads[y.slot];

    gate.inputs = {unpool.inputs[0], y};
    unpool.inputs[0] = gated;
    unpool.outputs[0] = result;
    gate.outputs[0] = gated;
    std::swap(unpool, gate);
  }
}

}  // namespace spool::kernels
