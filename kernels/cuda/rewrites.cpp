#include "cuda/rewrites.h"

#include <algorithm>

#include "cuda/map/passes.h"
#include "cuda/product.h"
#include "cuda/quad_layout.h"
#include "cuda/softmax.h"
#include "spool/kernels/conv.h"
#include "spool/kernels/map_layout.h"
#include "spool/kernels/matmul.h"
#include "spool/kernels/rewrites.h"
#include "spool/kernels/rows.h"
#include "src/hoist.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::MapProgram;

bool writes_what_it_uses(const Launch& writer, const Launch& user) {
  return std::ranges::any_of(writer.outputs, [&](const Operand& output) {
    return uses_slot(user.inputs, output.slot) || uses_slot(user.outputs, output.slot);
  });
}

/// A copy from the host would cut the graph in two, so it goes first if nothing before needs to.
void upload_first(Graph& graph) {
  std::vector<bool> used(graph.slots.size());
  std::vector<Launch> uploads;
  std::vector<Launch> rest;
  for (Launch& launch : graph.launches) {
    const bool moves = launch.inputs.size() == 1 && launch.outputs.size() == 1 &&
                       launch.inputs[0].present() && launch.inputs[0].device.is_cpu() &&
                       launch.outputs[0].present() && !used[launch.inputs[0].slot] &&
                       !used[launch.outputs[0].slot];
    for (const auto* operands : {&launch.inputs, &launch.outputs}) {
      for (const Operand& operand : *operands) {
        if (operand.present() && !moves) used[operand.slot] = true;
      }
    }
    (moves ? uploads : rest).push_back(std::move(launch));
  }
  graph.launches = std::move(uploads);
  std::ranges::move(rest, std::back_inserter(graph.launches));
}

/// The factor that `product` reads as rows, with them on axis 1, if it can sum those rows too.
std::optional<Operand> summable_factor(const Launch& product) {
  if (product.outputs.size() != 1) return std::nullopt;
  if (product.kernel == &kernels::conv_weight_grad_kernel) return product.inputs[1];
  if (product.kernel != &kernels::matmul_kernel || product.inputs[0].shape.rank() != 2) {
    return std::nullopt;
  }
  Operand factor = product.inputs[0];
  std::swap(factor.shape[0], factor.shape[1]);
  std::swap(factor.strides[0], factor.strides[1]);
  return factor;
}

bool is_sum_per_channel(const Launch& map) {
  if (map.kernel != &kernels::map_kernel || map.guarded || map.inputs.size() != 1 ||
      map.outputs.size() != 1) {
    return false;
  }
  const Operand& terms = map.inputs[0];
  const Operand& sums = map.outputs[0];
  const int axis = sums.shape.rank() - terms.shape.rank() + 1;
  return map.attributes<MapProgram>().results[0] == 0 && terms.shape.rank() >= 2 && axis >= 0 &&
         sums.dtype == terms.dtype && kernels::map_domain(map) == terms.shape &&
         sums.shape[axis] == terms.shape[1] && sums.shape.numel() == terms.shape[1];
}

/// A bias's gradient is a sum of the tile that the weight's gradient already has in shared memory.
void fuse_bias_gradients(Graph& graph) {
  constexpr int farthest = 4;
  std::vector<Launch>& launches = graph.launches;
  for (int at = 0; at < std::ssize(launches); ++at) {
    Launch& sum = launches[at];
    if (!is_sum_per_channel(sum)) continue;
    for (const int direction : {-1, 1}) {
      const int end =
          std::clamp<int>(at + direction * (farthest + 1), -1, static_cast<int>(launches.size()));
      for (int other = at + direction; other != end && sum.kernel != nullptr; other += direction) {
        Launch& product = launches[other];
        if (!are_independent(product, sum)) break;
        if (summable_factor(product) != sum.inputs[0] || !can_sum_rows(product)) continue;
        product.outputs.push_back(sum.outputs[0]);
        sum = {};
      }
    }
  }
  erase_absorbed(graph);
}

/// The gradient of a mean cross entropy is its slopes over its divisor.
bool absorb_loss_gradient(Launch& loss, const Launch& division,
                          const kernels::IsDead& /*is_dead*/) {
  using Outputs = ReducedCrossEntropy;
  if (loss.kernel != &kernels::reduced_cross_entropy_kernel ||
      loss.outputs.size() == Outputs::output_count ||
      !is_formula(division, kernels::Formula::Div, {0, 1}) ||
      division.inputs[0] != loss.outputs[Outputs::Slopes] ||
      division.inputs[1] != loss.outputs[Outputs::Divisor]) {
    return false;
  }
  const Operand& gradient = division.outputs[0];
  if (!is_contiguous(gradient) || uses_slot(loss.inputs, gradient.slot) ||
      uses_slot(loss.outputs, gradient.slot)) {
    return false;
  }
  loss.outputs.push_back(gradient);
  return true;
}

void fuse_loss_gradients(Graph& graph) {
  kernels::hoist(graph, absorb_loss_gradient);
  drop_unread_outputs(graph, kernels::reduced_cross_entropy_kernel, {ReducedCrossEntropy::Slopes});
}

constexpr Rewrite rewrites[] = {{"upload first", upload_first},
                                {"fuse batch norms", fuse_batch_norms},
                                {"fuse loss gradients", fuse_loss_gradients},
                                {"gate before unpooling", kernels::gate_before_unpooling},
                                {"fuse epilogues", kernels::fuse_epilogues},
                                {"fuse bias gradients", fuse_bias_gradients},
                                {"fuse maps", kernels::fuse_maps},
                                {"fuse means", fuse_means},
                                {"narrow activations", narrow_activations},
                                {"cast vendor factors", cast_vendor_factors},
                                {"select map kernels", select_map_kernels}};

}  // namespace

bool uses_slot(const std::vector<Operand>& operands, int slot) {
  return slot >= 0 && std::ranges::find(operands, slot, &Operand::slot) != operands.end();
}

bool are_independent(const Launch& a, const Launch& b) {
  return !writes_what_it_uses(a, b) && !writes_what_it_uses(b, a);
}

void erase_absorbed(Graph& graph) {
  std::erase_if(graph.launches, [](const Launch& launch) { return launch.kernel == nullptr; });
}

void drop_unread_outputs(Graph& graph, const Kernel& kernel, std::initializer_list<int> outputs) {
  const SlotUses uses(graph);
  for (Launch& launch : graph.launches) {
    if (launch.kernel != &kernel) continue;
    for (const int index : outputs) {
      Operand& output = launch.outputs[index];
      if (output.present() && graph.slots[output.slot].temporary() &&
          uses.get_read_count(output.slot) == 0) {
        output = {};
      }
    }
  }
}

std::span<const Rewrite> gpu_rewrites() { return rewrites; }

}  // namespace spool::gpu::inline SPOOL_TARGET
