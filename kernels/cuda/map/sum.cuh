#pragma once

// Sums and means over up to two kept and two summed axes.

#include <bit>

#include "cuda/map/arguments.h"
#include "cuda/map/kernels.h"
#include "cuda/map_plan.h"
#include "cuda/quad.cuh"
#include "cuda/teamwork.cuh"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::MapLayout;

constexpr int max_sum_rank = 2;
constexpr int loads_in_flight = 4;

/// The innermost axis is divided into quads, and is the first axis of `kept` or of `summed`.
struct SumParameters {
  QuadInput input;
  QuadOutput output;
  Global<double> partials;  // [splits, kept points, kept lanes]
  Global<unsigned> arrivals;
  QuadAxis axis;
  IndexSpace<max_sum_rank> kept, summed;
  int kept_strides[max_sum_rank], summed_strides[max_sum_rank], output_strides[max_sum_rank];
  int kept_threads_log2;
  float divisor;
};

template <int lanes>
struct Totals {
  __device__ Totals operator+(Totals other) const {
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) other.values[lane] += values[lane];
    return other;
  }

  double values[lanes];
};

template <int lanes>
__device__ __forceinline__ Totals<lanes> exchange_in_warp(Totals<lanes> totals, int bit) {
#pragma unroll
  for (double& value : totals.values) value = __shfl_xor_sync(whole_warp, value, bit);
  return totals;
}

// The quads that are in flight together are added in float32, and those sums in float64, so the
// error does not grow with the count.
template <bool sums_lanes, bool mixed>
__global__ void __launch_bounds__(map_threads) sum_quads(SPOOL_CONSTANT(SumParameters) parameters) {
  constexpr int lanes = sums_lanes ? 1 : quad_lanes;
  const auto thread = static_cast<int>(threadIdx.x);
  const int kept_threads = 1 << parameters.kept_threads_log2;
  const int team_size = map_threads >> parameters.kept_threads_log2;
  const int member = sums_lanes ? thread & (team_size - 1) : thread >> parameters.kept_threads_log2;
  const int column = sums_lanes ? (thread << parameters.kept_threads_log2) / map_threads
                                : thread & (kept_threads - 1);
  const int kept_index = static_cast<int>(blockIdx.x) * kept_threads + column;
  const bool is_inside = kept_index < parameters.kept.count;
  const auto kept = parameters.kept.get_coordinates(is_inside ? kept_index : 0);
  const int first_offset = kept.get_offset(parameters.kept_strides);
  const int kept_lanes = sums_lanes ? 1 : parameters.axis.get_lane_count(kept.values[0]);
  const auto splits = static_cast<int>(gridDim.y);
  const int end = is_inside ? parameters.summed.count : 0;

  wait_for_predecessors();
  Totals<lanes> totals = {};
  // Unsigned, since the last step may pass 2^31.
  for (unsigned first = blockIdx.y * team_size * loads_in_flight + member;
       first < static_cast<unsigned>(end); first += splits * team_size * loads_in_flight) {
    Quad quads[loads_in_flight];
    int lane_counts[loads_in_flight];
#pragma unroll
    for (int load = 0; load < loads_in_flight; ++load) {
      const int index = static_cast<int>(first) + load * team_size;
      const auto summed = parameters.summed.get_coordinates(index < end ? index : 0);
      lane_counts[load] =
          sums_lanes ? parameters.axis.get_lane_count(summed.values[0]) : kept_lanes;
      if (index >= end) lane_counts[load] = 0;
      quads[load] = load_quad<mixed>(parameters.input,
                                     first_offset + summed.get_offset(parameters.summed_strides),
                                     lane_counts[load]);
    }
#pragma unroll
    for (int load = 0; load < loads_in_flight; ++load) {
      quads[load] = decode_quad<mixed>(parameters.input, quads[load], lane_counts[load]);
    }
    Quad sums;
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      sums.values[lane] = add_lanes({{quads[0].values[lane], quads[1].values[lane],
                                      quads[2].values[lane], quads[3].values[lane]}});
    }
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      totals.values[lane] += sums_lanes ? add_lanes(sums) : sums.values[lane];
    }
  }

  const int first_bit = sums_lanes ? 1 : kept_threads;
  const auto scratch = shared_memory<Totals<lanes>>();
  totals = combine_in_team(totals, first_bit, first_bit * team_size, scratch, Plus());
  if (splits > 1) {
    const auto partials = cast<Totals<lanes>>(parameters.partials) + kept_index;
    if (is_inside && member == 0) partials[blockIdx.y * parameters.kept.count] = totals;
    if (!arrives_last(parameters.arrivals + blockIdx.x, splits)) return;
    totals = {};
#pragma unroll 4
    for (int split = member; is_inside && split < splits; split += team_size) {
      totals = totals + partials[split * parameters.kept.count];
    }
    totals = combine_in_team(totals, first_bit, first_bit * team_size, scratch, Plus());
  }
  if (!is_inside || member != 0) return;
  Quad result = {};
#pragma unroll
  for (int lane = 0; lane < lanes; ++lane) {
    result.values[lane] = static_cast<float>(totals.values[lane]) / parameters.divisor;
  }
  store_quad<mixed>(parameters.output, kept.get_offset(parameters.output_strides), kept_lanes,
                    result);
}

bool is_summed(const MapLayout& layout, int axis) { return (layout.summed_axes >> axis & 1) != 0; }

SumParameters plan_sum(const Launch& map, const MapLayout& layout) {
  const Shape& input_strides = layout.input_strides[0];
  const Shape& output_strides = layout.output_strides[0];
  SumParameters plan = {};
  plan.axis = QuadAxis::choose(layout.sizes.back(), layout.input_strides);
  plan.input.format = QuadFormat(plan.axis, map.inputs[0].dtype, input_strides);
  plan.output.format = QuadFormat(plan.axis, map.outputs[0].dtype, output_strides);
  int kept_rank = 0, summed_rank = 0;
  const int innermost = layout.sizes.rank() - 1;
  for (int axis = innermost; axis >= 0; --axis) {
    const std::int64_t size = axis == innermost ? plan.axis.get_quad_count() : layout.sizes[axis];
    const int step = axis == innermost ? plan.axis.quad_step : 1;
    if (is_summed(layout, axis)) {
      plan.summed.set_size(summed_rank, size);
      plan.summed_strides[summed_rank++] = static_cast<int>(input_strides[axis] * step);
    } else {
      plan.kept.set_size(kept_rank, size);
      plan.output_strides[kept_rank] = static_cast<int>(output_strides[axis] * step);
      plan.kept_strides[kept_rank++] = static_cast<int>(input_strides[axis] * step);
    }
  }
  return plan;
}

Routine prepare_sum(const Launch& map) {
  const MapLayout layout = kernels::map_layout(map);
  SumParameters planned = plan_sum(map, layout);
  const bool sums_lanes = is_summed(layout, layout.sizes.rank() - 1);
  const SumPartition partition =
      partition_sums(planned.kept.count, planned.summed.count, sums_lanes,
                     GpuBackend::of(map).properties().multiprocessors);
  planned.kept_threads_log2 = std::countr_zero(static_cast<unsigned>(partition.kept_threads));

  const std::size_t lanes = sums_lanes ? 1 : quad_lanes;
  const std::size_t partial_count =
      partition.splits > 1 ? lanes * partition.splits * planned.kept.count : 0;
  const Grid grid = {
      {partition.tiles, partition.splits}, map_threads, map_threads * lanes * sizeof(double)};
  const bool mixed = has_16_bit_operand(map);
  const auto kernel = sums_lanes ? (mixed ? sum_quads<true, true> : sum_quads<true, false>)
                                 : (mixed ? sum_quads<false, true> : sum_quads<false, false>);
  const auto run = [=](const Arguments& arguments) {
    SumParameters parameters = planned;
    bind_input(parameters.input, arguments, 0);
    bind_output(parameters.output, arguments, 0);
    parameters.divisor =
        arguments.launch->scalars.empty() ? 1 : convert_scalar<float>(arguments.scalars[0]);
    parameters.partials = workspace<double>(arguments, partial_count);
    if (partial_count > 0) {
      parameters.arrivals = GpuBackend::of(arguments).reserve_counters(partition.tiles);
    }
    launch_programmatic(arguments, kernel, grid, parameters);
  };
  return {run, partial_count * sizeof(double)};
}

}  // namespace

bool is_plain_sum(const Launch& map, const MapLayout& layout) {
  const auto program = map.attributes<kernels::MapProgram>();
  const int summed_rank = std::popcount(layout.summed_axes);
  return !map.guarded && program.compute == DType::Float32 && program.step_count == 0 &&
         map.inputs.size() == 1 && map.outputs.size() == 1 && map.scalars.empty() &&
         has_only_dtypes(map, {DType::Float32, DType::Float16, DType::BFloat16}) &&
         summed_rank > 0 && summed_rank <= max_sum_rank &&
         layout.sizes.rank() - summed_rank <= max_sum_rank;
}

void install_sums() { sum_kernel.implement(device_type, prepare_sum); }

}  // namespace spool::gpu::inline SPOOL_TARGET
