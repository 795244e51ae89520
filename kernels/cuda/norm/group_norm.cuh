#pragma once

// Layer and group norm. A row is one group of one sample, and stays in registers.

#include "cuda/map_formulas.cuh"
#include "cuda/platform.h"
#include "cuda/row_team.cuh"
#include "spool/kernels/norm.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::norm_moments;

constexpr int max_group_threads = kernels::max_gpu_norm_length / (long_row_quads * quad_lanes);

struct GroupLayout {
  /// `sample_count` teams work on each group.
  GroupLayout(const Shape& x, std::int64_t sample_count)
      : groups(x[1]),
        points(x[3]),
        channel_count(static_cast<int>(x[2])),
        row_length(static_cast<int>(x[2] * x[3])),
        inverse_length(1.0F / static_cast<float>(row_length)) {
    const Shape strides = {row_length, 1};
    rows = RowLayout(QuadAxis::choose(row_length, {&strides, 1}), sample_count * x[1]);
    format = QuadFormat(rows.axis, DType::Float32, strides);
  }

  /// The weight or bias of each lane of this thread's quad `item`.
  __device__ Quad load_per_channel(const QuadInput& values, const RowTeam& team, int item) const {
    int sample = team.get_row();
    const int first = groups.divmod(sample) * channel_count;
    const int column = team.get_column(item);
    const int lane_count = team.get_lane_count(item);
    if (points.get_divisor() == 1) return load_quad<false>(values, first + column, lane_count);
    Quad quad = {};
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      if (lane >= lane_count) continue;
      const int channel = points.divide(column + lane * rows.axis.lane_step);
      quad.values[lane] = cast<const float>(values.data)[first + channel];
    }
    return quad;
  }

  RowLayout rows;
  QuadFormat format;
  FastDivmod groups, points;
  int channel_count, row_length;
  float inverse_length;
  int padding = 0;
};

struct GroupNormParameters {
  GroupLayout layout;
  QuadInput x, weight, bias;
  QuadOutput y;
  Global<float> moments;
};

// The second sums are of x less a rough mean, so values far from zero lose nothing.
template <int quad_count>
__global__ void __launch_bounds__(max_group_threads, 2)
    group_norm_forward(SPOOL_CONSTANT(GroupNormParameters) parameters, float eps) {
  const GroupLayout& layout = parameters.layout;
  const RowTeam team(layout.rows);
  const int first = team.get_row() * layout.row_length;

  wait_for_predecessors();
  Quad x[quad_count];
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    x[item] =
        load_quad<false>(parameters.x, first + team.get_column(item), team.get_lane_count(item));
  }
  float total = 0;
#pragma unroll
  for (const Quad& quad : x) total += add_lanes(quad);
  const float rough_mean = team.reduce(total, 0.0F, 0, Plus()) * layout.inverse_length;
  SumPair sums = {};
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
#pragma unroll
    for (float& value : x[item].values) value -= rough_mean;
    x[item] = keep_lanes(x[item], team.get_lane_count(item));
    sums = sums + SumPair{add_lanes(x[item]), multiply_and_add_lanes(x[item], x[item])};
  }
  sums = team.reduce(sums, SumPair(), 1, Plus());
  const float shift = sums.first * layout.inverse_length;
  const float variance = formulas::evaluate<kernels::Formula::Relu>(
      sums.second * layout.inverse_length - shift * shift);
  const float inverse_deviation = formulas::evaluate<kernels::Formula::Rsqrt>(variance + eps);

#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    const Quad weight = layout.load_per_channel(parameters.weight, team, item);
    const Quad bias = layout.load_per_channel(parameters.bias, team, item);
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      float& value = x[item].values[lane];
      value = (value - shift) * inverse_deviation * weight.values[lane] + bias.values[lane];
    }
  }
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    store_quad<false>(parameters.y, first + team.get_column(item), team.get_lane_count(item),
                      x[item]);
  }
  if (!team.is_leader()) return;
  const Global<float> moments = parameters.moments + team.get_row() * norm_moments;
  moments[0] = rough_mean;
  moments[1] = shift;
  moments[2] = inverse_deviation;
}

struct GroupNormGradParameters {
  GroupLayout layout;
  QuadInput x, weight, dy;
  QuadOutput dx, weight_partials, bias_partials;
  Global<const float> moments;
};

// With u the standardised input and g = dy weight, dx = (g - mean(g) - u mean(g u)) / deviation.
// A team takes the same group of several samples, and sums dy u and dy over them.
template <int quad_count>
__global__ void __launch_bounds__(max_group_threads)
    group_norm_backward(SPOOL_CONSTANT(GroupNormGradParameters) parameters, int row_count) {
  const GroupLayout& layout = parameters.layout;
  const RowTeam team(layout.rows);

  wait_for_predecessors();
  Quad weights[quad_count], weight_sums[quad_count] = {}, bias_sums[quad_count] = {};
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    weights[item] = layout.load_per_channel(parameters.weight, team, item);
  }
#pragma unroll 1
  for (int first_row = 0, parity = 0; first_row < row_count;
       first_row += layout.rows.row_count, parity ^= 1) {
    const bool has_row = first_row + team.get_row() < row_count;
    const int row = has_row ? first_row + team.get_row() : 0;
    const auto get_offset = [&](int item) {
      return row * layout.row_length + team.get_column(item);
    };
    const auto count_lanes = [&](int item) { return has_row ? team.get_lane_count(item) : 0; };
    Quad u[quad_count], g[quad_count];
#pragma unroll
    for (int item = 0; item < quad_count; ++item) {
      u[item] = load_quad<false>(parameters.x, get_offset(item), count_lanes(item));
      g[item] = load_quad<false>(parameters.dy, get_offset(item), count_lanes(item));
    }
    const Global<const float> moments = parameters.moments + row * norm_moments;
    const float rough_mean = moments[0], shift = moments[1], inverse_deviation = moments[2];

    SumPair sums = {};
#pragma unroll
    for (int item = 0; item < quad_count; ++item) {
#pragma unroll
      for (float& value : u[item].values) value = (value - rough_mean - shift) * inverse_deviation;
      u[item] = keep_lanes(u[item], count_lanes(item));
#pragma unroll
      for (int lane = 0; lane < quad_lanes; ++lane) {
        weight_sums[item].values[lane] += g[item].values[lane] * u[item].values[lane];
        bias_sums[item].values[lane] += g[item].values[lane];
        g[item].values[lane] *= weights[item].values[lane];
      }
      sums = sums + SumPair{add_lanes(g[item]), multiply_and_add_lanes(g[item], u[item])};
    }
    sums = team.reduce(sums, SumPair(), parity, Plus());
    const float mean_g = sums.first * layout.inverse_length;
    const float mean_gu = sums.second * layout.inverse_length;
#pragma unroll
    for (int item = 0; item < quad_count; ++item) {
#pragma unroll
      for (int lane = 0; lane < quad_lanes; ++lane) {
        float& value = g[item].values[lane];
        value = (value - mean_g - u[item].values[lane] * mean_gu) * inverse_deviation;
      }
      store_quad<false>(parameters.dx, get_offset(item), count_lanes(item), g[item]);
    }
  }
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    const int offset = team.get_row() * layout.row_length + team.get_column(item);
    store_quad<false>(parameters.weight_partials, offset, team.get_lane_count(item),
                      weight_sums[item]);
    store_quad<false>(parameters.bias_partials, offset, team.get_lane_count(item), bias_sums[item]);
  }
}

Routine prepare_group_norm(const Launch& launch) {
  const Shape& shape = launch.inputs[0].shape;
  const GroupLayout layout(shape, shape[0]);
  const auto kernel = layout.rows.get_quads_per_thread() == 1 ? group_norm_forward<1>
                                                              : group_norm_forward<long_row_quads>;
  const auto run = [=](const Arguments& arguments) {
    GroupNormParameters parameters = {layout};
    std::size_t index = 0;
    for (QuadInput* operand : {&parameters.x, &parameters.weight, &parameters.bias}) {
      operand->format = layout.format;
      bind_input(*operand, arguments, index++);
    }
    parameters.y.format = layout.format;
    bind_output(parameters.y, arguments, 0);
    parameters.moments = output<float>(arguments, 1);
    launch_programmatic(arguments, kernel, layout.rows.get_grid(), parameters,
                        arguments.scalars[0].to<float>());
  };
  return {.run = run, .overwrites = {{0, 0}}};
}

Routine prepare_group_norm_grad(const Launch& launch) {
  const Shape& shape = launch.inputs[0].shape;
  const GroupLayout layout(shape, launch.outputs[1].shape[0]);
  const auto row_count = static_cast<int>(shape[0] * shape[1]);
  const auto kernel = layout.rows.get_quads_per_thread() == 1 ? group_norm_backward<1>
                                                              : group_norm_backward<long_row_quads>;
  return {[=](const Arguments& arguments) {
    GroupNormGradParameters parameters = {layout};
    std::size_t index = 0;
    for (QuadInput* operand : {&parameters.x, &parameters.weight, &parameters.dy}) {
      operand->format = layout.format;
      bind_input(*operand, arguments, index++);
    }
    parameters.moments = input<float>(arguments, index);
    index = 0;
    for (QuadOutput* operand :
         {&parameters.dx, &parameters.weight_partials, &parameters.bias_partials}) {
      operand->format = layout.format;
      bind_output(*operand, arguments, index++);
    }
    launch_programmatic(arguments, kernel, layout.rows.get_grid(), parameters, row_count);
  }};
}

}  // namespace

void install_group_norm() {
  kernels::norm_kernel.implement(device_type, prepare_group_norm);
  kernels::norm_grad_kernel.implement(device_type, prepare_group_norm_grad);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
