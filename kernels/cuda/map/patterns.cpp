#include "cuda/map/patterns.h"

#include <algorithm>

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::MapProgram;
using Value = MapProgram::Value;

constexpr Value unbound = MapProgram::value_count;

/// Returns false if `expected`, a value of the pattern, cannot stand for the program's `actual`.
bool bind_value(PatternMatch& match, PatternKind kind, Value expected, Value actual) {
  if (expected >= MapProgram::first_step || actual >= MapProgram::first_step) {
    return expected == actual;
  }
  const bool expects_scalar = expected >= MapProgram::first_scalar;
  if (kind != PatternKind::Strided && expects_scalar != (actual >= MapProgram::first_scalar)) {
    return false;
  }
  Value& bound =
      expects_scalar ? match.scalars[expected - MapProgram::first_scalar] : match.inputs[expected];
  if (bound == unbound) bound = actual;
  return bound == actual;
}

bool bind_program(PatternMatch& match, const MapProgram& program, const Launch& map) {
  const MapPattern& pattern = pattern_table.patterns[match.pattern_index];
  if (pattern.step_count != program.step_count || pattern.output_count != std::ssize(map.outputs)) {
    return false;
  }
  std::ranges::fill(match.inputs, unbound);
  std::ranges::fill(match.scalars, unbound);
  for (int step = 0; step < pattern.step_count; ++step) {
    const auto& [formula, arguments] = pattern.steps[step];
    if (formula != program.steps[step].formula) return false;
    for (int index = 0; index < arity_of(formula); ++index) {
      if (!bind_value(match, pattern.kind, arguments[index],
                      program.steps[step].arguments[index])) {
        return false;
      }
    }
  }
  for (int output = 0; output < pattern.output_count; ++output) {
    if (!bind_value(match, pattern.kind, pattern.results[output], program.results[output])) {
      return false;
    }
  }
  for (int input = 0; input < pattern.input_count; ++input) {
    const int output = pattern.in_place_outputs[input];
    if (output >= 0 && map.outputs[output] != map.inputs[match.inputs[input]]) return false;
  }
  return true;
}

}  // namespace

std::optional<PatternMatch> match_pattern(const Launch& map, PatternKind kind) {
  const auto program = map.attributes<MapProgram>();
  if (program.compute != DType::Float32) return std::nullopt;
  for (int index = 0; index < pattern_table.count; ++index) {
    PatternMatch match{index};
    if (pattern_table.patterns[index].kind == kind && bind_program(match, program, map))
      return match;
  }
  return std::nullopt;
}

}  // namespace spool::gpu::inline SPOOL_TARGET
