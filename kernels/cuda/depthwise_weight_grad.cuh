#pragma once

// The kernel for the weight and bias gradients of a depthwise convolution.

#include <cmath>

#include "cuda/depthwise_tile.cuh"
#include "cuda/teamwork.cuh"

namespace spool::gpu::inline SPOOL_TARGET {
namespace depthwise {

inline constexpr int segment_taps = 8;

/// The filter's rows, shifted by `lead`, are cut into segments of `segment_taps`. A thread keeps
/// one segment's sums over a slice of the targets, so threads only meet at the end.
struct GradientSplit {
  /// Each segment's sums, then the bias's. The count is odd, which avoids bank conflicts.
  constexpr int get_sum_count() const { return block_segments * segment_taps + 1; }

  FastDivmod segments_per_row, slice_count;
  int segment_count, block_segments;
  int bias_stride;
};

/// Adds one group's products to a segment's sums. `source` is the segment's row of the source box.
template <bool unit_steps>
__device__ __forceinline__ void add_products(const Plan& plan, const TargetGroup<unit_steps>& group,
                                             const FloatPack& grads, Shared<FloatPack> source,
                                             int first_tap, float (&sums)[segment_taps]) {
  FloatPack window[segment_taps / pack_lanes + 1];
  if constexpr (unit_steps) {
    source += group.source_row + group.column + (first_tap + plan.lead) / pack_lanes;
#pragma unroll
    for (int i = 0; i <= segment_taps / pack_lanes; ++i) window[i] = source[i];
  }
  const Axis& axis = plan.axes[width_axis];
#pragma unroll
  for (int lane = 0; lane < pack_lanes; ++lane) {
    if (!group.has_lane(lane)) continue;
#pragma unroll
    for (int i = 0; i < segment_taps; ++i) {
      if constexpr (unit_steps) {
        // Sums of taps outside the filter are never stored.
        sums[i] +=
            grads.values[lane] * window[(lane + i) / pack_lanes].values[(lane + i) % pack_lanes];
      } else if (first_tap + i < axis.taps.get_divisor()) {
        sums[i] +=
            grads.values[lane] *
            cast<float>(
                source)[group.get_window_start(plan, lane) + (first_tap + i) * axis.dilation];
      }
    }
  }
}

/// One tap's sum over a channel, without the staged zeros, which an infinite dy turns to NaN.
__device__ __forceinline__ float sum_without_padding(const Plan& plan, Global<const float> x,
                                                     Global<const float> dy, int tap_row, int tap) {
  const Layout& layout = plan.target;
  const int count = layout.sizes[0] * layout.sizes[1] * layout.sizes[2] * layout.sizes[3];
  float sum = 0;
#pragma unroll 1
  for (int index = 0; index < count && !std::isnan(sum); ++index) {
    Coordinates target;
    int target_offset = 0;
#pragma unroll
    for (int i = width_axis, rest = index; i >= 0; rest /= layout.sizes[i--]) {
      target[i] = rest % layout.sizes[i];
      target_offset += target[i] * layout.strides[i];
    }
    const int offset = find_source_offset(plan, target, tap_row, tap);
    if (offset >= 0) sum += x[offset] * dy[target_offset];
  }
  return sum;
}

/// The source is x and the target is dy. The grid is [channels, splits of the tiles, segments].
template <Variant variant>
__global__ void __launch_bounds__(block_threads)
    depthwise_weight_grad(SPOOL_CONSTANT(Plan) any_plan, GradientSplit split, Global<const float> x,
                          Global<const float> dy, Global<float> weight_grad,
                          Global<float> bias_grad, Global<float> partials,
                          Global<unsigned> counters) {
  constexpr bool unit_steps = variant != Variant::General;
  const Plan plan = specialize<variant>(any_plan);
  const int thread = static_cast<int>(threadIdx.x);
  const int channel = static_cast<int>(blockIdx.x);
  const int split_count = static_cast<int>(gridDim.y);
  const int first_segment = static_cast<int>(blockIdx.z) * split.block_segments;
  // Replaces a segment by its row of taps, and returns its first tap.
  const auto locate_segment = [&](int& segment) {
    return split.segments_per_row.divmod(segment) * segment_taps - (unit_steps ? plan.lead : 0);
  };
  int own_segment = thread;
  const int slice = split.slice_count.divmod(own_segment);
  int tap_row = first_segment + own_segment;
  const bool is_active = own_segment < split.block_segments && tap_row < split.segment_count;
  const int first_tap = locate_segment(tap_row);
  const Shared<FloatPack> staged_x = shared_memory<FloatPack>();
  const Shared<FloatPack> staged_dy = staged_x + plan.get_source_capacity();
  const Shared<FloatPack> own_x = staged_x + get_tap_row_offset(plan, tap_row);
  x += channel * plan.source.channel_stride;
  dy += channel * plan.target.channel_stride;
  wait_for_predecessors();

  float totals[segment_taps + 1] = {};
#pragma unroll 1
  for (int tile = static_cast<int>(blockIdx.y); tile < plan.tile_count; tile += split_count) {
    const Coordinates origin = locate_tile(plan, tile);
    stage_source(plan, origin, x, staged_x);
    stage_box(plan, plan.target_box, plan.target, origin, false, dy, staged_dy);
    wait_for_staging();
    float sums[segment_taps] = {};
    float bias_sum = 0;
#pragma unroll 1
    for (int index = slice; is_active && index < plan.target_box.pack_count;
         index += split.slice_count.get_divisor()) {
      const TargetGroup<unit_steps> group(plan, origin, index);
      FloatPack grads;
      if constexpr (unit_steps) {
        grads = staged_dy[index];
      } else {
        const Shared<float> row = cast<float>(staged_dy + (index - group.column));
#pragma unroll
        for (int lane = 0; lane < pack_lanes; ++lane) {
          grads.values[lane] = row[group.column + lane * group.lane_step];
        }
      }
      bias_sum += (grads.values[0] + grads.values[1]) + (grads.values[2] + grads.values[3]);
      add_products(plan, group, grads, own_x, first_tap, sums);
    }
#pragma unroll
    for (int i = 0; i < segment_taps; ++i) totals[i] += sums[i];
    totals[segment_taps] += bias_sum;
    __syncthreads();
  }

  const int sum_count = split.get_sum_count();
  const Shared<float> slice_sums = shared_memory<float>();
  if (own_segment < split.block_segments) {
#pragma unroll
    for (int i = 0; i < segment_taps; ++i) {
      slice_sums[slice * sum_count + own_segment * segment_taps + i] = totals[i];
    }
    if (own_segment == 0) slice_sums[(slice + 1) * sum_count - 1] = totals[segment_taps];
  }
  __syncthreads();

  const auto add_rows = [&](auto rows, int row_count, int column) {
    float total = 0;
#pragma unroll 8
    for (int row = 0; row < row_count; ++row) total += rows[row * sum_count + column];
    return total;
  };
  const int group_index = static_cast<int>(blockIdx.z * gridDim.x) + channel;
  if (split_count > 1) {
    partials += group_index * split_count * sum_count;
#pragma unroll 1
    for (int i = thread; i < sum_count; i += block_threads) {
      partials[blockIdx.y * sum_count + i] =
          add_rows(slice_sums, split.slice_count.get_divisor(), i);
    }
    if (!arrives_last(counters + group_index, split_count)) return;
  }
#pragma unroll 1
  for (int i = thread; i < sum_count; i += block_threads) {
    const float total = split_count > 1 ? add_rows(partials, split_count, i)
                                        : add_rows(slice_sums, split.slice_count.get_divisor(), i);
    int row = first_segment + i / segment_taps;
    const int tap = locate_segment(row) + i % segment_taps;
    if (i == sum_count - 1) {
      if (bias_grad && blockIdx.z == 0) bias_grad[channel * split.bias_stride] = total;
    } else if (row < plan.tap_rows && tap >= 0 && tap < plan.axes[width_axis].taps.get_divisor()) {
      weight_grad[get_weight_offset(plan, channel, row, tap)] =
          std::isnan(total) ? sum_without_padding(plan, x, dy, row, tap) : total;
    }
  }
}

}  // namespace depthwise
}  // namespace spool::gpu::inline SPOOL_TARGET
