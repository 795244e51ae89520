#pragma once

#include <utility>

#include "cuda/map/patterns.h"
#include "cuda/map_formulas.cuh"
#include "cuda/quad.cuh"

namespace spool::gpu::inline SPOOL_TARGET {

/// Calls `visit` with each index below `count` as a std::integral_constant.
template <int count, class Visit>
__device__ __forceinline__ void unroll(Visit visit) {
  [&]<int... index>(std::integer_sequence<int, index...>) {
    (visit(std::integral_constant<int, index>()), ...);
  }(std::make_integer_sequence<int, count>());
}

/// The straight-line code of a pattern. Every subscript is a constant, so values stay in registers.
template <int pattern_index>
__device__ __forceinline__ void evaluate_pattern(const Quad* inputs, const float* scalars,
                                                 Quad* outputs) {
  using kernels::MapProgram;
  constexpr MapPattern pattern = pattern_table.patterns[pattern_index];
  Quad results[MapPattern::max_steps];
  const auto get_value = [&]<int value>(std::integral_constant<int, value>) {
    if constexpr (value >= MapProgram::first_step) {
      return results[value - MapProgram::first_step];
    } else if constexpr (value >= MapProgram::first_scalar) {
      return repeat_in_quad(scalars[value - MapProgram::first_scalar]);
    } else {
      return inputs[value];
    }
  };
  unroll<pattern.step_count>([&]<int index>(std::integral_constant<int, index>) {
    constexpr MapProgram::Step step = pattern_table.patterns[pattern_index].steps[index];
    const Quad a = get_value(std::integral_constant<int, step.arguments[0]>());
    const Quad b = get_value(std::integral_constant<int, step.arguments[1]>());
    const Quad c = get_value(std::integral_constant<int, step.arguments[2]>());
    const Quad d = get_value(std::integral_constant<int, step.arguments[3]>());
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      results[index].values[lane] = formulas::evaluate<step.formula>(
          a.values[lane], b.values[lane], c.values[lane], d.values[lane]);
    }
  });
  unroll<pattern.output_count>([&]<int index>(std::integral_constant<int, index>) {
    constexpr int result = pattern_table.patterns[pattern_index].results[index];
    outputs[index] = get_value(std::integral_constant<int, result>());
  });
}

}  // namespace spool::gpu::inline SPOOL_TARGET
