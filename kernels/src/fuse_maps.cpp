#include <algorithm>
#include <array>

#include "spool/kernels/map_layout.h"
#include "spool/kernels/rewrites.h"
#include "src/hoist.h"

namespace spool::kernels {
namespace {

using Value = MapProgram::Value;

/// Whether the two give the same element at every point of the domain.
bool same_points(const Operand& a, const Operand& b, const Shape& domain) {
  if (a.slot != b.slot || a.offset != b.offset || a.dtype != b.dtype) return false;
  const Shape a_steps = broadcast_strides(a.shape, a.strides, domain);
  const Shape b_steps = broadcast_strides(b.shape, b.strides, domain);
  for (int axis = 0; axis < domain.rank(); ++axis) {
    if (domain[axis] > 1 && a_steps[axis] != b_steps[axis]) return false;
  }
  return true;
}

unsigned summed_axes(const std::vector<Operand>& outputs, const Shape& domain) {
  unsigned axes = 0;
  for (const Operand& output : outputs) {
    for (int axis = 0; axis < domain.rank(); ++axis) {
      const int own = axis - (domain.rank() - output.shape.rank());
      if (domain[axis] > 1 && (own < 0 || output.shape[own] == 1)) axes |= 1U << axis;
    }
  }
  return axes;
}

/// Whether each point of `writer` writes only what that same point of `other` touches.
bool meet_pointwise(const Launch& writer, const Launch& other, const Shape& domain) {
  for (const Operand& output : writer.outputs) {
    for (const auto* operands : {&other.inputs, &other.outputs}) {
      for (const Operand& operand : *operands) {
        if (operand.slot != output.slot) continue;
        if (output.shape.numel() != domain.numel() || !same_points(output, operand, domain)) {
          return false;
        }
      }
    }
  }
  return true;
}

/// Whether a value is the same after it has been stored as `dtype` and loaded again.
bool survives(const MapProgram& program, Value value, DType dtype) {
  if (dtype == program.compute) return true;
  if (dtype != DType::Bool || value < MapProgram::first_step) return false;
  const Formula formula = program.steps[value - MapProgram::first_step].formula;
  return formula == Formula::Equal || formula == Formula::NotEqual || formula == Formula::Less ||
         formula == Formula::LessEqual;
}

bool absorb_map(Launch& host, const Launch& guest, const IsDead& is_dead) {
  if (host.kernel != &map_kernel || guest.kernel != &map_kernel || host.guarded != guest.guarded) {
    return false;
  }
  auto program = host.attributes<MapProgram>();
  const auto extra = guest.attributes<MapProgram>();
  const Shape domain = map_domain(host);
  if (program.compute != extra.compute || domain != map_domain(guest) ||
      program.step_count + extra.step_count > MapProgram::max_steps ||
      host.scalars.size() + guest.scalars.size() > max_scalars ||
      !meet_pointwise(host, guest, domain) || !meet_pointwise(guest, host, domain)) {
    return false;
  }
  const unsigned host_sums = summed_axes(host.outputs, domain);
  const unsigned guest_sums = summed_axes(guest.outputs, domain);
  if (host_sums != 0 && guest_sums != 0 && host_sums != guest_sums) return false;

  const auto find = [&](const std::vector<Operand>& among, const Operand& wanted) {
    const auto matches = [&](const Operand& other) { return same_points(other, wanted, domain); };
    return std::ranges::find_if(among, matches) - among.begin();
  };
  std::array<Value, MapProgram::value_count> renamed{};
  std::vector<Operand> inputs = host.inputs;
  for (std::size_t index = 0; index < guest.inputs.size(); ++index) {
    const Operand& input = guest.inputs[index];
    if (const auto made = find(host.outputs, input); made < std::ssize(host.outputs)) {
      renamed[index] = program.results[made];
      if (!survives(program, renamed[index], input.dtype)) return false;
      continue;
    }
    renamed[index] = static_cast<Value>(find(inputs, input));
    if (renamed[index] == inputs.size()) inputs.push_back(input);
  }
  for (std::size_t index = 0; index < guest.scalars.size(); ++index) {
    renamed[MapProgram::first_scalar + index] =
        static_cast<Value>(MapProgram::first_scalar + host.scalars.size() + index);
  }
  for (int index = 0; index < extra.step_count; ++index) {
    MapProgram::Step step = extra.steps[index];
    for (int place = 0; place < arity_of(step.formula); ++place) {
      step.arguments[place] = renamed[step.arguments[place]];
    }
    renamed[MapProgram::first_step + index] =
        static_cast<Value>(MapProgram::first_step + program.step_count);
    program.steps[program.step_count++] = step;
  }

  std::vector<Operand> outputs;
  std::vector<Value> results;
  for (std::size_t index = 0; index < host.outputs.size(); ++index) {
    const Operand& output = host.outputs[index];
    if (is_dead(output.slot) || find(guest.outputs, output) < std::ssize(guest.outputs)) continue;
    outputs.push_back(output);
    results.push_back(program.results[index]);
  }
  for (std::size_t index = 0; index < guest.outputs.size(); ++index) {
    outputs.push_back(guest.outputs[index]);
    results.push_back(renamed[extra.results[index]]);
  }
  if (inputs.size() > MapProgram::max_inputs || outputs.size() > MapProgram::max_outputs) {
    return false;
  }

  std::ranges::copy(results, program.results);
  program.domain = domain;  // The operand that had its shape may be gone.
  host.set_attributes(program);
  host.inputs = std::move(inputs);
  host.outputs = std::move(outputs);
  host.scalars.insert(host.scalars.end(), guest.scalars.begin(), guest.scalars.end());
  return true;
}

}  // namespace

void fuse_maps(Graph& graph) { hoist(graph, absorb_map); }

}  // namespace spool::kernels
