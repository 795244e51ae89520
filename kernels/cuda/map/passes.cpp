#include "cuda/map/passes.h"

#include <algorithm>
#include <utility>

#include "cuda/map/kernels.h"
#include "cuda/quad_layout.h"
#include "cuda/rewrites.h"
#include "src/hoist.h"
#include "src/joined.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::Formula;
using kernels::MapLayout;
using kernels::MapProgram;

std::string list_formulas(const Launch& map) { return kernels::map_kernel.detail(map); }

std::string list_first_formulas(const Launch& joined) {
  return list_formulas(kernels::members_of(joined)[0]);
}

bool is_division_by_scalar(const Launch& launch) {
  return is_formula(launch, Formula::Div, {0, MapProgram::first_scalar}) &&
         is_contiguous(launch.inputs[0]) && is_contiguous(launch.outputs[0]);
}

/// The gradient of a mean is a broadcast quotient, which has another domain than the relu's gate.
void fuse_mean_gradients(Graph& graph) {
  const SlotUses uses(graph);
  for (Launch& gate : graph.launches) {
    if (!is_formula(gate, Formula::ReluGate, {0, 1})) continue;
    const std::optional<int> divisor = absorb_division(gate.inputs[0], uses);
    if (!divisor) continue;
    auto program = gate.attributes<MapProgram>();
    program.step_count = 2;
    program.steps[0] = {Formula::Div, {0, MapProgram::first_scalar}};
    program.steps[1] = {Formula::ReluGate, {MapProgram::first_step, 1}};
    program.results[0] = MapProgram::first_step + 1;
    gate.set_attributes(program);
    gate.scalars = {*divisor};
  }
  erase_absorbed(graph);
}

bool absorb_mean_division(Launch& target, const Launch& candidate, const kernels::IsDead& is_dead) {
  if (target.kernel != &sum_kernel || !target.scalars.empty()) return false;
  const std::optional<Operand> means = match_division(target.outputs[0], candidate);
  if (!means || !is_dead(target.outputs[0].slot) || uses_slot(target.inputs, means->slot))
    return false;
  target.outputs[0] = *means;
  target.scalars = candidate.scalars;
  return true;
}

struct Replacement {
  const Kernel* kernel;
  bool (*accepts)(const Launch&, const MapLayout&);
};

void replace_maps(Graph& graph, std::initializer_list<Replacement> replacements) {
  for (Launch& map : graph.launches) {
    if (map.kernel != &kernels::map_kernel || !has_int32_offsets(map)) continue;
    const MapLayout layout = kernels::map_layout(map);
    if (layout.sizes.numel() > max_int32_count) continue;
    const auto* found = std::ranges::find_if(replacements, [&](const Replacement& replacement) {
      return replacement.accepts(map, layout);
    });
    if (found != replacements.end()) map.kernel = found->kernel;
  }
}

void fuse_dense_maps_horizontally(Graph& graph) {
  std::vector<Launch>& launches = graph.launches;
  for (std::size_t first = 0, next = 1; first < launches.size(); first = next++) {
    if (launches[first].kernel != &dense_map_kernel) continue;
    const std::size_t end =
        std::min(launches.size(), first + get_multi_tensor_capacity(launches[first]));
    Launch joined = kernels::begin_joined(multi_tensor_map_kernel, launches[first]);
    for (; next < end && launches[next].kernel == &dense_map_kernel &&
           can_share_dense_kernel(launches[first], launches[next]) &&
           are_independent(joined, launches[next]);
         ++next) {
      kernels::add_member(joined, std::exchange(launches[next], {}));
    }
    if (next > first + 1) launches[first] = std::move(joined);
  }
  erase_absorbed(graph);
}

}  // namespace

constinit Kernel dense_map_kernel{.name = "dense_map", .detail = list_formulas};
constinit Kernel multi_tensor_map_kernel{.name = "multi_tensor_map", .detail = list_first_formulas};
constinit Kernel strided_map_kernel{.name = "strided_map", .detail = list_formulas};
constinit Kernel convert_kernel{.name = "convert"};
constinit Kernel transpose_kernel{.name = "transpose"};
constinit Kernel sum_kernel{.name = "sum"};

void fuse_means(Graph& graph) {
  fuse_mean_gradients(graph);
  replace_maps(graph, {{&sum_kernel, is_plain_sum}});
  kernels::hoist(graph, absorb_mean_division);
}

void select_map_kernels(Graph& graph) {
  replace_maps(graph, {{&dense_map_kernel, is_dense_map},
                       {&transpose_kernel, is_transposition},
                       {&strided_map_kernel, is_strided_map},
                       {&convert_kernel, is_conversion}});
  fuse_dense_maps_horizontally(graph);
}

bool is_formula(const Launch& launch, Formula formula,
                std::initializer_list<MapProgram::Value> arguments, DType compute) {
  if (launch.kernel != &kernels::map_kernel || launch.guarded || launch.outputs.size() != 1 ||
      launch.inputs.empty() || launch.inputs.size() + launch.scalars.size() != arguments.size()) {
    return false;
  }
  const auto program = launch.attributes<MapProgram>();
  const auto has_compute_dtype = [&](const Operand& operand) { return operand.dtype == compute; };
  return program.compute == compute && program.step_count == 1 &&
         program.results[0] == MapProgram::first_step && program.steps[0].formula == formula &&
         std::equal(arguments.begin(), arguments.end(), program.steps[0].arguments) &&
         std::ranges::all_of(launch.inputs, has_compute_dtype) &&
         has_compute_dtype(launch.outputs[0]) &&
         launch.outputs[0].shape == launch.inputs[0].shape &&
         kernels::map_domain(launch) == launch.inputs[0].shape;
}

std::optional<Operand> match_division(const Operand& sums, const Launch& candidate) {
  if (!is_division_by_scalar(candidate) || !is_contiguous(sums)) return std::nullopt;
  const Operand& dividend = candidate.inputs[0];
  if (dividend.slot != sums.slot || dividend.offset != sums.offset ||
      dividend.shape.numel() != sums.shape.numel()) {
    return std::nullopt;
  }
  Operand quotient = candidate.outputs[0];
  quotient.shape = sums.shape;
  quotient.strides = sums.strides;
  return quotient;
}

std::optional<int> absorb_division(Operand& operand, const SlotUses& uses) {
  Launch* division = uses.find_private_producer(operand);
  if (division == nullptr || !is_division_by_scalar(*division)) return std::nullopt;
  operand.slot = division->inputs[0].slot;
  operand.offset += division->inputs[0].offset - division->outputs[0].offset;
  return std::exchange(*division, {}).scalars[0];
}

}  // namespace spool::gpu::inline SPOOL_TARGET
