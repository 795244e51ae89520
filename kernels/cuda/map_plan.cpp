#include "cuda/map_plan.h"

#include <algorithm>
#include <bit>

#include "cuda/gpu_backend.h"
#include "spool/kernels/map_layout.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::MapLayout;
using kernels::MapProgram;

/// Gives each value a cell, reusing those of values that are no longer needed.
void assign_cells(const MapProgram& program, MapPlan& plan) {
  int last_use[MapProgram::value_count] = {};
  for (int step = 0; step < program.step_count; ++step) {
    for (int index = 0; index < arity_of(program.steps[step].formula); ++index) {
      last_use[program.steps[step].arguments[index]] = step + 1;
    }
  }
  const int output_count = plan.operand_count - plan.input_count;
  for (int output = 0; output < output_count; ++output)
    last_use[program.results[output]] = INT32_MAX;

  Cell cells[MapProgram::value_count] = {};
  for (int scalar = 0; scalar < static_cast<int>(max_scalars); ++scalar) {
    cells[MapProgram::first_scalar + scalar] = static_cast<Cell>(first_scalar_cell + scalar);
  }
  std::vector<int> busy_until;
  for (int input = 0; input < plan.input_count; ++input) {
    plan.operands[input].cell = cells[input] = static_cast<Cell>(input);
    busy_until.push_back(last_use[input]);
  }
  plan.step_count = program.step_count;
  for (int step = 0; step < program.step_count; ++step) {
    const auto is_free = [&](int until) { return until <= step + 1; };
    const auto cell = static_cast<std::size_t>(
        std::find_if(busy_until.begin(), busy_until.end(), is_free) - busy_until.begin());
    busy_until.resize(std::max(busy_until.size(), cell + 1));
    busy_until[cell] = last_use[MapProgram::first_step + step];
    cells[MapProgram::first_step + step] = static_cast<Cell>(cell);

    const MapProgram::Step& source = program.steps[step];
    plan.steps[step] = {source.formula, static_cast<Cell>(cell), {}};
    for (int index = 0; index < arity_of(source.formula); ++index) {
      plan.steps[step].arguments[index] = cells[source.arguments[index]];
    }
  }

  plan.cell_count = static_cast<int>(busy_until.size());
  for (int output = 0; output < output_count; ++output) {
    MapOperand& operand = plan.operands[plan.input_count + output];
    operand.cell = cells[program.results[output]];
    if (!operand.summed) continue;
    operand.sum = static_cast<Cell>(plan.cell_count);
    plan.cell_count += 2;
    ++plan.sum_count;
  }
}

bool rows_stay_aligned(const Shape& strides, int lanes) {
  return std::all_of(strides.begin(), strides.end() - 1,
                     [&](std::int64_t stride) { return stride % lanes == 0; });
}

/// Several lanes to a thread pay only if its loads and stores of them are single accesses.
int choose_lanes(const MapLayout& layout, const std::vector<Shape>& strides, DType compute) {
  const auto lanes = static_cast<int>(16 / size_of(compute));
  const bool suits = std::all_of(strides.begin(), strides.end(), [&](const Shape& steps) {
    return steps.back() == 0 || (steps.back() == 1 && rows_stay_aligned(steps, lanes));
  });
  return suits && layout.sizes.back() >= lanes ? lanes : 1;
}

}  // namespace

SumPartition partition_sums(std::int64_t kept_points, std::int64_t summed_points, bool sums_lanes,
                            int multiprocessors) {
  // Neighbouring threads go along the innermost axis, and each has a few points to sum.
  constexpr int min_points = 4;
  const int team_size = power_of_two_for(divide_up(summed_points, min_points), map_threads);
  const int min_kept_threads = sums_lanes ? 1 : power_of_two_for(kept_points, warp_size);
  SumPartition partition{.kept_threads = std::max(map_threads / team_size, min_kept_threads)};
  partition.tiles = divide_up(kept_points, partition.kept_threads);

  const std::int64_t blocks =
      std::min<std::int64_t>(8 * multiprocessors, GpuBackend::arrival_counters);
  const std::int64_t max_splits = summed_points / (partition.get_team_size() * 2 * min_points);
  partition.splits =
      static_cast<int>(std::max<std::int64_t>(std::min(blocks / partition.tiles, max_splits), 1));
  return partition;
}

StridedMapPlan plan_map(const Launch& launch, int multiprocessors) {
  const auto program = launch.attributes<MapProgram>();
  const MapLayout layout = kernels::map_layout(launch);
  std::vector<Shape> strides = layout.input_strides;
  strides.insert(strides.end(), layout.output_strides.begin(), layout.output_strides.end());

  MapPlan plan;
  plan.input_count = static_cast<int>(launch.inputs.size());
  plan.operand_count = static_cast<int>(strides.size());
  plan.lanes = choose_lanes(layout, strides, program.compute);
  plan.lane_axis_length = layout.sizes.back();
  for (int index = 0; index < plan.operand_count; ++index) {
    MapOperand& operand = plan.operands[index];
    const int output = index - plan.input_count;
    operand.dtype = (output < 0 ? launch.inputs[index] : launch.outputs[output]).dtype;
    operand.summed = output >= 0 && (layout.summed_outputs >> output & 1) != 0;
    operand.repeats_lanes = strides[index].back() == 0;
    operand.packable =
        plan.lanes > 1 && strides[index].back() == 1 && operand.dtype == program.compute;
  }

  std::vector<std::int64_t> point_strides(plan.operand_count * layout.sizes.size());
  const int innermost = layout.sizes.rank() - 1;
  for (const unsigned summed : {0U, 1U}) {
    if (summed == 1) plan.kept_rank = plan.rank;
    for (int axis = innermost; axis >= 0; --axis) {
      if ((layout.summed_axes >> axis & 1) != summed) continue;
      const int unit = axis == innermost ? plan.lanes : 1;
      if (axis == innermost) plan.lane_axis = plan.rank;
      const std::int64_t size = divide_up(layout.sizes[axis], unit);
      (summed == 1 ? plan.summed_points : plan.kept_points) *= size;
      for (int index = 0; index < plan.operand_count; ++index) {
        point_strides[index * layout.sizes.rank() + plan.rank] = strides[index][axis] * unit;
      }
      plan.sizes[plan.rank++] = Divisor(size);
    }
  }
  assign_cells(program, plan);
  plan.partition =
      partition_sums(plan.kept_points, plan.summed_points, plan.sums_lanes(), multiprocessors);
  return {plan, std::move(point_strides)};
}

}  // namespace spool::gpu::inline SPOOL_TARGET
