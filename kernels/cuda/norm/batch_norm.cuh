#pragma once

// Batch norm forward and backward, each with the neighbouring ops of BatchNormFusion.

#include "spool/kernels/batch_norm.h"

#include <algorithm>
#include <bit>

#include "cuda/map_formulas.cuh"
#include "cuda/norm/channel_block.cuh"
#include "cuda/platform.h"
#include "cuda/running_maximum.cuh"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using formulas::evaluate;
using kernels::BatchStatistics;
using kernels::Formula;

struct BatchNormParameters {
  ChannelLayout layout;
  QuadInput x;
  QuadOutput y, pooled;
  Global<const float> weight, bias, mean, variance;
  Global<const std::int64_t> counter;
  Global<float> statistics, new_mean, new_variance, old_mean, old_variance, row_sums;
  Global<std::int64_t> new_counter, old_counter;
  Global<std::int32_t> winners;
  Global<SumPair> partials;
  std::int64_t increment;
  int pivot_offsets[3];  // Within a channel.
  int has_relu;
  int row_team_log2;
  float eps, mean_momentum, variance_momentum, divisor, bessel_correction;
};

/// The median of three values, so that no single outlier is chosen.
__device__ __forceinline__ float choose_pivot(float a, float b, float c) {
  const float capped = evaluate<Formula::Minimum>(evaluate<Formula::Maximum>(a, b), c);
  return evaluate<Formula::Maximum>(evaluate<Formula::Minimum>(a, b), capped);
}

/// `terms` has a value for each quad of the channel. A team of threads adds up each row's.
__device__ __forceinline__ void store_row_sums(const BatchNormParameters& parameters, int channel,
                                               Shared<float> terms) {
  const ChannelLayout& layout = parameters.layout;
  const int row_quads = layout.axis.get_quad_count();
  const int team_size = 1 << parameters.row_team_log2;
  const int member = static_cast<int>(threadIdx.x) & (team_size - 1);
  const auto team_count = static_cast<int>(blockDim.x >> parameters.row_team_log2);
#pragma unroll 1
  for (int first = 0; first < layout.sample_count; first += team_count) {
    const int sample = first + static_cast<int>(threadIdx.x >> parameters.row_team_log2);
    const bool is_inside = sample < layout.sample_count;
    float sum = 0;
#pragma unroll 4
    for (int quad = member; is_inside && quad < row_quads; quad += team_size) {
      sum += terms[sample * row_quads + quad];
    }
    sum = reduce_in_warp(sum, team_size, Plus());
    if (!is_inside || member != 0) continue;
    parameters.row_sums[sample * layout.channels.get_divisor() + channel] =
        sum / parameters.divisor;
  }
}

// All sums are of x - pivot, so values far from zero lose nothing and one pass gives both moments.
template <int quad_count, bool mixed>
__global__ void __launch_bounds__(max_channel_threads)
    batch_norm_forward(SPOOL_CONSTANT(BatchNormParameters) parameters) {
  const ChannelLayout& layout = parameters.layout;
  const ChannelBlock<quad_count> block(layout);
  const int channel = block.channel;
  const bool is_training = layout.phase != ChannelPhase::Inference;

  wait_for_predecessors();
  Quad x[quad_count], candidates[3];
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    x[item] = load_quad<mixed>(parameters.x, block.offsets[item], block.lane_counts[item]);
  }
#pragma unroll
  for (int index = 0; index < 3; ++index) {
    candidates[index] = load_quad<mixed>(
        parameters.x, channel * layout.row_length + parameters.pivot_offsets[index], 1);
  }
  const float weight = parameters.weight ? parameters.weight[channel] : 1;
  const float bias = parameters.bias ? parameters.bias[channel] : 0;
  const bool reads_buffers = !is_training || block.is_leader();
  const float old_mean = reads_buffers && parameters.mean ? parameters.mean[channel] : 0;
  const float old_variance =
      reads_buffers && parameters.variance ? parameters.variance[channel] : 0;
  const bool counts_batch = block.is_leader() && channel == 0 && parameters.counter;
  const std::int64_t old_count = counts_batch ? parameters.counter[0] : 0;

  for (Quad& candidate : candidates) candidate = decode_quad<mixed>(parameters.x, candidate, 1);
  const float pivot = is_training ? choose_pivot(candidates[0].values[0], candidates[1].values[0],
                                                 candidates[2].values[0])
                                  : old_mean;
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    x[item] = decode_quad<mixed>(parameters.x, x[item], block.lane_counts[item]);
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      x[item].values[lane] = lane < block.lane_counts[item] ? x[item].values[lane] - pivot : 0;
    }
  }
  const auto add_own = [&] {
    SumPair own = {};
#pragma unroll
    for (const Quad& quad : x)
      own = own + SumPair{add_lanes(quad), multiply_and_add_lanes(quad, quad)};
    return own;
  };
  SumPair sums = {};
  if (is_training && !block.reduce(parameters.partials, sums, add_own)) return;

  const float shift = sums.first * layout.inverse_count;
  const float variance =
      is_training ? evaluate<Formula::Relu>(sums.second * layout.inverse_count - shift * shift)
                  : old_variance;
  const float inverse_deviation = evaluate<Formula::Rsqrt>(variance + parameters.eps);
  const float scale = inverse_deviation * weight;
  const float offset = is_training ? bias - shift * scale : bias;

  const Shared<float> terms = cast<float>(shared_memory<SumPair>() + warp_size);
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    const int lane_count = block.lane_counts[item];
    Quad y;
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      const float value = evaluate<Formula::MulAdd>(x[item].values[lane], scale, offset);
      y.values[lane] = parameters.has_relu != 0 ? evaluate<Formula::Relu>(value) : value;
    }
    if (parameters.y.data) store_quad<mixed>(parameters.y, block.offsets[item], lane_count, y);
    if (layout.window > 0) {
      int winner = 0;
#pragma unroll
      for (int lane = 1; lane < quad_lanes; ++lane) {
        if (lane >= lane_count || !replaces_maximum(y.values[lane], y.values[0])) continue;
        y.values[0] = y.values[lane];
        winner = lane;
      }
      if (block.is_pooled(item)) {
        const int pooled_offset = block.get_pooled_offset(item);
        if (parameters.pooled.data) store_quad<mixed>(parameters.pooled, pooled_offset, 1, y);
        if (parameters.winners) {
          parameters.winners[pooled_offset] = block.quads[item] * layout.window + winner;
        }
      }
    }
    if (parameters.row_sums) {
      const int term_count = layout.window > 0 ? block.is_pooled(item) : lane_count;
      terms[item * blockDim.x + threadIdx.x] = add_lanes(keep_lanes(y, term_count));
    }
  }
  if (parameters.row_sums) {
    __syncthreads();
    store_row_sums(parameters, channel, terms);
  }

  if (!is_training || !block.is_leader()) return;
  const float mean = pivot + shift;
  const float unbiased_variance = variance * parameters.bessel_correction;
  const auto store_statistic = [&](BatchStatistics::Row row, float value) {
    parameters.statistics[row * layout.channels.get_divisor() + channel] = value;
  };
  store_statistic(BatchStatistics::Pivot, pivot);
  store_statistic(BatchStatistics::Shift, shift);
  store_statistic(BatchStatistics::InverseDeviation, inverse_deviation);
  store_statistic(BatchStatistics::Scale, scale);
  store_statistic(BatchStatistics::Offset, offset);
  store_statistic(BatchStatistics::Mean, mean);
  store_statistic(BatchStatistics::UnbiasedVariance, unbiased_variance);
  if (parameters.new_mean) {
    parameters.new_mean[channel] =
        evaluate<Formula::Lerp>(old_mean, mean, parameters.mean_momentum);
  }
  if (parameters.new_variance) {
    parameters.new_variance[channel] =
        evaluate<Formula::Lerp>(old_variance, unbiased_variance, parameters.variance_momentum);
  }
  if (counts_batch) parameters.new_counter[0] = old_count + parameters.increment;
  if (parameters.old_mean) parameters.old_mean[channel] = old_mean;
  if (parameters.old_variance) parameters.old_variance[channel] = old_variance;
  if (counts_batch && parameters.old_counter) parameters.old_counter[0] = old_count;
}

struct BatchNormGradParameters {
  ChannelLayout layout;
  QuadInput x, dy;
  QuadOutput dx;
  Global<const float> statistics;
  Global<const std::int32_t> winners;
  Global<float> weight_grad, bias_grad;
  Global<SumPair> partials;
  int dy_sample_stride, dy_channel_stride, dy_quad_stride;
  int has_relu;
  float dy_factor;
  int padding;
};

// With u the standardised input, dx = (g - mean(g) - u mean(g u)) weight / deviation. The relu's
// mask is recomputed from x, which saves reading y.
template <int quad_count, bool mixed>
__global__ void __launch_bounds__(max_channel_threads)
    batch_norm_backward(SPOOL_CONSTANT(BatchNormGradParameters) parameters) {
  const ChannelLayout& layout = parameters.layout;
  const ChannelBlock<quad_count> block(layout);
  const int channel = block.channel;
  const auto count_dy_lanes = [&](int item) {
    return layout.window > 0 ? static_cast<int>(block.is_pooled(item)) : block.lane_counts[item];
  };

  wait_for_predecessors();
  Quad x[quad_count], g[quad_count];
  int winners[quad_count];
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    const int dy_offset = block.samples[item] * parameters.dy_sample_stride +
                          channel * parameters.dy_channel_stride +
                          block.quads[item] * parameters.dy_quad_stride;
    x[item] = load_quad<mixed>(parameters.x, block.offsets[item], block.lane_counts[item]);
    g[item] = load_quad<mixed>(parameters.dy, dy_offset, count_dy_lanes(item));
    winners[item] = block.is_pooled(item) ? parameters.winners[block.get_pooled_offset(item)] : -1;
  }
  const auto load_statistic = [&](BatchStatistics::Row row) {
    return parameters.statistics[row * layout.channels.get_divisor() + channel];
  };
  const float pivot = load_statistic(BatchStatistics::Pivot);
  const float shift = load_statistic(BatchStatistics::Shift);
  const float inverse_deviation = load_statistic(BatchStatistics::InverseDeviation);
  const float scale = load_statistic(BatchStatistics::Scale);
  const float offset = load_statistic(BatchStatistics::Offset);

#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    x[item] = decode_quad<mixed>(parameters.x, x[item], block.lane_counts[item]);
    const Quad dy = decode_quad<mixed>(parameters.dy, g[item], count_dy_lanes(item));
    const int winner = winners[item] - block.quads[item] * layout.window;
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      const float distance = x[item].values[lane] - pivot;
      const float unpooled = layout.window == 0 ? dy.values[lane]
                             : lane == winner   ? dy.values[0]
                                                : 0;
      const float mask =
          parameters.has_relu != 0 ? evaluate<Formula::MulAdd>(distance, scale, offset) : 1;
      x[item].values[lane] = distance;
      g[item].values[lane] = evaluate<Formula::ReluGate>(unpooled, mask);
    }
  }
  const auto add_own = [&] {
    SumPair own = {};
#pragma unroll
    for (int item = 0; item < quad_count; ++item) {
      own = own + SumPair{add_lanes(g[item]), multiply_and_add_lanes(g[item], x[item])};
    }
    return own;
  };
  SumPair sums;
  if (!block.reduce(parameters.partials, sums, add_own)) return;

  const float sum_g = sums.first * parameters.dy_factor;
  const float sum_gu = (sums.second * parameters.dy_factor - shift * sum_g) * inverse_deviation;
  const float share = -scale * layout.inverse_count;
  const float slope = share * sum_gu * inverse_deviation;
  const float intercept = share * sum_g - slope * shift;
  const float g_scale = scale * parameters.dy_factor;
#pragma unroll
  for (int item = 0; item < quad_count; ++item) {
    Quad dx;
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      dx.values[lane] = g[item].values[lane] * g_scale + (x[item].values[lane] * slope + intercept);
    }
    if (parameters.dx.data) {
      store_quad<mixed>(parameters.dx, block.offsets[item], block.lane_counts[item], dx);
    }
  }
  if (!block.is_leader()) return;
  if (parameters.weight_grad) parameters.weight_grad[channel] = sum_gu;
  if (parameters.bias_grad) parameters.bias_grad[channel] = sum_g;
}

/// The position of a plan's kernel among those for 1, 2 and 4 quads, and for 16-bit operands.
int get_variant_index(const Launch& launch, const ChannelPlan& plan) {
  return has_16_bit_operand(launch) ? 3 : plan.quads_per_thread / 2;
}

void bind_batch_norm(BatchNormParameters& parameters, const Arguments& arguments) {
  using Operands = BatchNormForward;
  bind_input(parameters.x, arguments, Operands::X);
  bind_output(parameters.y, arguments, Operands::Y);
  parameters.weight = input<float>(arguments, Operands::Weight);
  parameters.bias = input<float>(arguments, Operands::Bias);
  parameters.mean = input<float>(arguments, Operands::Mean);
  parameters.variance = input<float>(arguments, Operands::Variance);
  parameters.statistics = output<float>(arguments, Operands::Statistics);
  parameters.eps = arguments.scalars[Operands::Eps].to<float>();
  if (arguments.launch->outputs.size() < Operands::output_count) return;

  bind_output(parameters.pooled, arguments, Operands::Pooled);
  parameters.counter = input<std::int64_t>(arguments, Operands::Counter);
  parameters.new_mean = output<float>(arguments, Operands::NewMean);
  parameters.new_variance = output<float>(arguments, Operands::NewVariance);
  parameters.new_counter = output<std::int64_t>(arguments, Operands::NewCounter);
  parameters.old_mean = output<float>(arguments, Operands::OldMean);
  parameters.old_variance = output<float>(arguments, Operands::OldVariance);
  parameters.old_counter = output<std::int64_t>(arguments, Operands::OldCounter);
  parameters.winners = output<std::int32_t>(arguments, Operands::Winners);
  parameters.row_sums = output<float>(arguments, Operands::Sums);
  parameters.mean_momentum = arguments.scalars[Operands::MeanMomentum].to<float>();
  parameters.variance_momentum = arguments.scalars[Operands::VarianceMomentum].to<float>();
  if (parameters.counter) {
    parameters.increment = arguments.scalars[Operands::Increment].to<std::int64_t>();
  }
  const bool has_divisor = arguments.launch->attributes<BatchNormFusion>().has_divisor != 0;
  parameters.divisor = has_divisor ? arguments.scalars[Operands::Divisor].to<float>() : 1;
}

Routine prepare_batch_norm(const Launch& launch) {
  using Operands = BatchNormForward;
  const Operand& x = launch.inputs[Operands::X];
  const bool is_fused = launch.outputs.size() == Operands::output_count;
  const bool has_sums = is_fused && launch.outputs[Operands::Sums].present();
  const ChannelPlan plan =
      plan_channels(launch, launch.outputs[Operands::Statistics].present(), has_sums);

  BatchNormParameters planned = {plan.layout};
  planned.x.format = QuadFormat(plan.layout.axis, x.dtype, plan.get_strides());
  planned.y.format =
      QuadFormat(plan.layout.axis, launch.outputs[Operands::Y].dtype, plan.get_strides());
  if (is_fused) planned.pooled.format.dtype = launch.outputs[Operands::Pooled].dtype;
  planned.has_relu = static_cast<int>(launch.attributes<BatchNormFusion>().has_relu);
  // From the interior, because padding makes the ends unlike the rest.
  for (int index = 0; index < 3; ++index) {
    for (int axis = 0; axis < x.shape.rank(); ++axis) {
      if (axis == 1) continue;
      planned.pivot_offsets[index] +=
          static_cast<int>(x.shape[axis] * (index + 1) / 4 * x.strides[axis]);
    }
  }
  const double count = static_cast<double>(x.shape[0]) * plan.layout.row_length;
  planned.bessel_correction = static_cast<float>(count / std::max(count - 1, 1.0));
  const int row_team_size = std::clamp(plan.thread_count / plan.layout.sample_count, 1, warp_size);
  planned.row_team_log2 =
      static_cast<int>(std::bit_width(static_cast<unsigned>(row_team_size))) - 1;

  constexpr std::array variants = {batch_norm_forward<1, false>, batch_norm_forward<2, false>,
                                   batch_norm_forward<4, false>, batch_norm_forward<4, true>};
  const std::size_t term_count = has_sums ? plan.thread_count * plan.quads_per_thread : 0;
  return make_channel_routine(plan, variants[get_variant_index(launch, plan)], planned,
                              channel_scratch_bytes + term_count * sizeof(float), bind_batch_norm);
}

void bind_batch_norm_grad(BatchNormGradParameters& parameters, const Arguments& arguments) {
  using Operands = BatchNormBackward;
  bind_input(parameters.x, arguments, Operands::X);
  bind_input(parameters.dy, arguments, Operands::Dy);
  bind_output(parameters.dx, arguments, Operands::Dx);
  parameters.statistics = input<float>(arguments, Operands::Statistics);
  if (parameters.layout.window > 0)
    parameters.winners = input<std::int32_t>(arguments, Operands::Winners);
  parameters.weight_grad = output<float>(arguments, Operands::WeightGrad);
  parameters.bias_grad = output<float>(arguments, Operands::BiasGrad);
  parameters.dy_factor =
      arguments.launch->scalars.empty() ? 1 : 1 / arguments.scalars[0].to<float>();
}

Routine prepare_batch_norm_grad(const Launch& launch) {
  using Operands = BatchNormBackward;
  const ChannelPlan plan = plan_channels(launch, true, true);
  const QuadAxis& axis = plan.layout.axis;
  const Operand& dy = launch.inputs[Operands::Dy];
  const Shape dy_strides = *get_row_strides(dy);

  BatchNormGradParameters planned = {plan.layout};
  planned.x.format = QuadFormat(axis, launch.inputs[Operands::X].dtype, plan.get_strides());
  planned.dx.format = QuadFormat(axis, launch.outputs[Operands::Dx].dtype, plan.get_strides());
  planned.dy.format = QuadFormat(axis, dy.dtype, dy_strides);
  planned.dy_sample_stride = static_cast<int>(dy_strides[0]);
  planned.dy_channel_stride = static_cast<int>(dy_strides[1]);
  planned.dy_quad_stride =
      static_cast<int>(dy_strides[2] * (plan.layout.window > 0 ? 1 : axis.quad_step));
  planned.has_relu = static_cast<int>(launch.attributes<BatchNormFusion>().has_relu);

  constexpr std::array variants = {batch_norm_backward<1, false>, batch_norm_backward<2, false>,
                                   batch_norm_backward<4, false>, batch_norm_backward<4, true>};
  Routine routine = make_channel_routine(plan, variants[get_variant_index(launch, plan)], planned,
                                         channel_scratch_bytes, bind_batch_norm_grad);
  routine.overwrites = {{Operands::Dx, Operands::X}, {Operands::Dx, Operands::Dy}};
  return routine;
}

}  // namespace

void install_batch_norm() {
  kernels::batch_norm_kernel.implement(device_type, prepare_batch_norm);
  kernels::batch_norm_grad_kernel.implement(device_type, prepare_batch_norm_grad);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
