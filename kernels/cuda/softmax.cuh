#pragma once

#include "cuda/softmax.h"

#include <algorithm>
#include <cmath>

#include "cuda/row_team.cuh"
#include "spool/kernels/rows.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

/// The rows of x and of the outputs in its shape. The outputs are contiguous.
struct SoftmaxRows {
  RowLayout layout;
  QuadInput x;
  int x_row_stride, row_length;
};

/// This thread's part of a row, as x - max(x) and its exponential.
template <int quad_count>
struct Exponentials {
  __device__ void load(const SoftmaxRows& rows, const RowTeam& team) {
#pragma unroll
    for (int item = 0; item < quad_count; ++item) {
      shifted[item] =
          load_quad<false>(rows.x, team.get_row() * rows.x_row_stride + team.get_column(item),
                           team.get_lane_count(item));
    }
  }

  __device__ void compute(const RowTeam& team) {
    float maximum = -INFINITY;
#pragma unroll
    for (int item = 0; item < quad_count; ++item) {
      shifted[item] = keep_lanes(shifted[item], team.get_lane_count(item), -INFINITY);
#pragma unroll
      for (const float value : shifted[item].values) maximum = std::fmax(maximum, value);
    }
    maximum = team.reduce(maximum, -INFINITY, 0, [](float a, float b) { return std::fmax(a, b); });
    sum = 0;
#pragma unroll
    for (int item = 0; item < quad_count; ++item) {
#pragma unroll
      for (int lane = 0; lane < quad_lanes; ++lane) {
        shifted[item].values[lane] -= maximum;
        powers[item].values[lane] = std::exp(shifted[item].values[lane]);
      }
      sum += add_lanes(powers[item]);
    }
    sum = team.reduce(sum, 0.0F, 1, Plus());
  }

  Quad shifted[quad_count], powers[quad_count];
  float sum;  // Of the whole row's powers.
};

struct SoftmaxParameters {
  SoftmaxRows rows;
  QuadOutput y;
};

template <int quad_count, bool is_log>
__global__ void __launch_bounds__(max_row_threads)
    softmax_in_registers(SPOOL_CONSTANT(SoftmaxParameters) parameters) {
  const RowTeam team(parameters.rows.layout);
  wait_for_predecessors();
  Exponentials<quad_count> row;
  row.load(parameters.rows, team);
  row.compute(team);
  const float normalizer = is_log ? std::log(row.sum) : 1 / row.sum;
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    Quad y = is_log ? row.shifted[item] : row.powers[item];
#pragma unroll
    for (float& value : y.values) value = is_log ? value - normalizer : value * normalizer;
    store_quad<false>(parameters.y,
                      team.get_row() * parameters.rows.row_length + team.get_column(item),
                      team.get_lane_count(item), y);
  }
}

struct CrossEntropyParameters {
  SoftmaxRows rows;
  QuadOutput slopes, scaled_slopes;
  Global<const std::int64_t> targets;
  std::int64_t ignored_target;
  Global<float> row_losses, loss, divisor;
  Global<float> block_losses;
  Global<unsigned> arrivals;
};

/// Sums the blocks' losses in the last block to arrive.
__device__ __forceinline__ void store_loss(const CrossEntropyParameters& parameters, float loss,
                                           float divisor) {
  if (gridDim.x > 1) {
    if (threadIdx.x == 0) parameters.block_losses[blockIdx.x] = loss;
    if (!arrives_last(parameters.arrivals, static_cast<int>(gridDim.x))) return;
    loss = 0;
#pragma unroll 1
    for (unsigned block = threadIdx.x; block < gridDim.x; block += blockDim.x) {
      loss += parameters.block_losses[block];
    }
    loss = reduce_block(loss, 0.0F, RowTeam::get_scratch<float>(3), Plus());
  }
  if (threadIdx.x != 0) return;
  parameters.loss[0] = loss / divisor;
  if (parameters.divisor) parameters.divisor[0] = divisor;
}

// For a mean every block counts all targets, so that it can scale its slopes without waiting for
// another block.
template <int quad_count>
__global__ void __launch_bounds__(max_row_threads)
    cross_entropy_in_registers(SPOOL_CONSTANT(CrossEntropyParameters) parameters, Reporter reporter,
                               int counted_rows) {
  const SoftmaxRows& rows = parameters.rows;
  const RowTeam team(rows.layout);
  wait_for_predecessors();
  Exponentials<quad_count> row;
  row.load(rows, team);
  const std::int64_t target = parameters.targets[team.get_row()];
  SumPair totals = {};  // The loss and the count.
#pragma unroll 1
  for (auto index = static_cast<int>(threadIdx.x); index < counted_rows;
       index += static_cast<int>(blockDim.x)) {
    totals.second += parameters.targets[index] != parameters.ignored_target ? 1.0F : 0.0F;
  }
  row.compute(team);

  const bool is_ignored = target == parameters.ignored_target;
  const bool is_valid = !is_ignored && target >= 0 && target < rows.row_length;
  const int target_column = is_valid ? static_cast<int>(target) : -1;
  const float log_sum = std::log(row.sum);
  const float inverse_sum = 1 / row.sum;
  bool has_target = false;
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      const bool is_target =
          lane < team.get_lane_count(item) &&
          team.get_column(item) + lane * rows.layout.axis.lane_step == target_column;
      if (is_target) totals.first = log_sum - row.shifted[item].values[lane];
      has_target = has_target || is_target;
      float& slope = row.powers[item].values[lane];
      slope = is_valid ? slope * inverse_sum - (is_target ? 1.0F : 0.0F) : 0;
    }
  }
  if (parameters.row_losses && (is_valid ? has_target : team.is_leader())) {
    parameters.row_losses[team.get_row()] = totals.first;
  }
  if (parameters.loss)
    totals = reduce_block(totals, SumPair(), RowTeam::get_scratch<SumPair>(2), Plus());

  const float divisor = std::fmax(totals.second, 1.0F);
  const float inverse_divisor = 1 / divisor;
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    const int offset = team.get_row() * rows.row_length + team.get_column(item);
    Quad& slopes = row.powers[item];
    if (parameters.slopes.data)
      store_quad<false>(parameters.slopes, offset, team.get_lane_count(item), slopes);
    if (!parameters.scaled_slopes.data) continue;
#pragma unroll
    for (float& slope : slopes.values) slope *= inverse_divisor;
    store_quad<false>(parameters.scaled_slopes, offset, team.get_lane_count(item), slopes);
  }
  if (parameters.loss) store_loss(parameters, totals.first, divisor);
  if (!is_valid && !is_ignored && team.is_leader())
    reporter.raise(team.get_row(), target, rows.row_length);
}

struct RowPlan {
  SoftmaxRows rows;
  QuadFormat output_format;
};

std::optional<RowPlan> plan_rows(const Launch& launch) {
  const Operand& x = launch.inputs[0];
  const std::int64_t length = x.shape.back();
  Walk<1> outer;
  for (int axis = x.shape.rank() - 2; axis >= 0; --axis)
    outer.add_outer(x.shape[axis], {x.strides[axis]});
  const auto is_writable = [](const Operand& output) {
    return !output.present() || is_contiguous(output);
  };
  if (x.dtype != DType::Float32 || length > max_register_row_length || outer.rank > 1 ||
      (length > 1 && x.strides.back() != 1) || !has_int32_offsets(launch) ||
      !std::ranges::all_of(launch.outputs, is_writable)) {
    return std::nullopt;
  }
  const Shape strides[] = {{outer.strides[0][0], 1}, {length, 1}};
  const QuadAxis axis = QuadAxis::choose(length, strides);
  return RowPlan{{RowLayout(axis, outer.count),
                  {{}, QuadFormat(axis, x.dtype, strides[0])},
                  static_cast<int>(strides[0][0]),
                  static_cast<int>(length)},
                 QuadFormat(axis, x.dtype, strides[1])};
}

/// `bind_losses` sets the outputs other than the slopes, which both kernels have as output 1.
template <class BindLosses>
Routine make_cross_entropy_routine(const RowPlan& plan, const Grid& grid, int counted_rows,
                                   BindLosses bind_losses) {
  const auto kernel = plan.rows.layout.get_quads_per_thread() == 1
                          ? cross_entropy_in_registers<1>
                          : cross_entropy_in_registers<long_row_quads>;
  return {[=](const Arguments& arguments) {
    CrossEntropyParameters parameters = {
        plan.rows, {{}, plan.output_format}, {{}, plan.output_format}};
    bind_input(parameters.rows.x, arguments, 0);
    bind_output(parameters.slopes, arguments, ReducedCrossEntropy::Slopes);
    parameters.targets = input<std::int64_t>(arguments, 1);
    parameters.ignored_target = arguments.scalars[0].to<std::int64_t>();
    bind_losses(parameters, arguments);
    launch_programmatic(arguments, kernel, grid, parameters, Reporter(arguments), counted_rows);
  }};
}

}  // namespace

std::optional<Routine> prepare_register_softmax(const Launch& launch) {
  const std::optional<RowPlan> plan = plan_rows(launch);
  if (!plan) return std::nullopt;
  const bool is_log = launch.attributes<kernels::SoftmaxForm>() == kernels::SoftmaxForm::Log;
  const auto kernel =
      plan->rows.layout.get_quads_per_thread() == 1
          ? (is_log ? softmax_in_registers<1, true> : softmax_in_registers<1, false>)
          : (is_log ? softmax_in_registers<long_row_quads, true>
                    : softmax_in_registers<long_row_quads, false>);
  const auto run = [kernel, plan = *plan](const Arguments& arguments) {
    SoftmaxParameters parameters = {plan.rows, {{}, plan.output_format}};
    bind_input(parameters.rows.x, arguments, 0);
    bind_output(parameters.y, arguments, 0);
    launch_programmatic(arguments, kernel, plan.rows.layout.get_grid(), parameters);
  };
  return Routine{.run = run, .overwrites = {{0, 0}}};
}

std::optional<Routine> prepare_register_cross_entropy(const Launch& launch) {
  const std::optional<RowPlan> plan = plan_rows(launch);
  if (!plan || !is_contiguous(launch.inputs[1])) return std::nullopt;
  return make_cross_entropy_routine(
      *plan, plan->rows.layout.get_grid(), 0,
      [](CrossEntropyParameters& parameters, const Arguments& arguments) {
        parameters.row_losses = output<float>(arguments, 0);
      });
}

Routine prepare_reduced_cross_entropy(const Launch& launch) {
  using Outputs = ReducedCrossEntropy;
  static_assert(kernels::max_reduced_classes <= max_register_row_length);
  const RowPlan plan = *plan_rows(launch);
  // One block needs no second round of sums.
  Grid grid = plan.rows.layout.get_grid(max_row_threads);
  if (grid.blocks.x > 1) grid = plan.rows.layout.get_grid(256);
  const std::size_t partial_count = grid.blocks.x > 1 ? grid.blocks.x : 0;
  const int counted_rows =
      launch.outputs[Outputs::Divisor].present() ? plan.rows.layout.row_count : 0;
  Routine routine = make_cross_entropy_routine(
      plan, grid, counted_rows,
      [=](CrossEntropyParameters& parameters, const Arguments& arguments) {
        parameters.loss = output<float>(arguments, Outputs::Loss);
        parameters.divisor = output<float>(arguments, Outputs::Divisor);
        if (arguments.launch->outputs.size() == Outputs::output_count) {
          bind_output(parameters.scaled_slopes, arguments, Outputs::ScaledSlopes);
        }
        parameters.block_losses = workspace<float>(arguments, partial_count);
        if (partial_count > 0) parameters.arrivals = GpuBackend::of(arguments).reserve_counters(1);
      });
  routine.workspace_bytes = partial_count * sizeof(float);
  return routine;
}

}  // namespace spool::gpu::inline SPOOL_TARGET
