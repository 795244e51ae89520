#pragma once

// The kernel for the forward pass and the input gradient of a depthwise convolution.

#include <cmath>

#include "cuda/depthwise_tile.cuh"
#include "cuda/epilogue.cuh"

namespace spool::gpu::inline SPOOL_TARGET {
namespace depthwise {

inline constexpr int groups_per_thread = 2;  // They share each weight that is read.

/// The operands of a kernels::Epilogue. Those that are absent are null.
struct EpilogueOperands {
  Global<const float> bias, addend, gate;
  Layout addend_layout, gate_layout;
  int bias_stride, relu;
};

/// Calls `visit(group, lane)` for each of a thread's targets.
template <class Visit>
__device__ __forceinline__ void for_each_lane(Visit visit) {
#pragma unroll
  for (int i = 0; i < groups_per_thread * pack_lanes; ++i) visit(i / pack_lanes, i % pack_lanes);
}

/// Reads an operand that has the target's shape. All loads are in flight together.
template <bool unit_steps>
__device__ __forceinline__ void load_groups(
    const TargetGroup<unit_steps> (&groups)[groups_per_thread], const Layout& layout, int channel,
    Global<const float> data, FloatPack (&packs)[groups_per_thread]) {
  data += channel * layout.channel_stride;
  const auto get_address = [&](int g, int lane) {
    return data + (groups[g].has_lane(lane) ? groups[g].get_offset(layout, lane) : 0);
  };
  if (unit_steps && layout.is_packed) {
#pragma unroll
    for (int g = 0; g < groups_per_thread; ++g)
      packs[g] = cast<const FloatPack>(get_address(g, 0))[0];
  } else {
    for_each_lane([&](int g, int lane) { packs[g].values[lane] = get_address(g, lane)[0]; });
  }
}

/// Adds one row of taps, sliding a window of two packs along the source.
__device__ __forceinline__ void add_tap_row(const Plan& plan,
                                            const TargetGroup<true> (&groups)[groups_per_thread],
                                            Shared<FloatPack> source, Shared<FloatPack> weights,
                                            FloatPack (&sums)[groups_per_thread]) {
  const auto tap_count = static_cast<unsigned>(plan.axes[width_axis].taps.get_divisor());
  Shared<FloatPack> windows[groups_per_thread];
  FloatPack low[groups_per_thread], high[groups_per_thread];
#pragma unroll
  for (int g = 0; g < groups_per_thread; ++g) {
    windows[g] = source + (groups[g].source_row + groups[g].column);
    high[g] = windows[g][0];
  }
#pragma unroll 2
  for (int pack = 0; pack < plan.tap_packs; ++pack) {
    const FloatPack taps = weights[pack];
#pragma unroll
    for (int g = 0; g < groups_per_thread; ++g) {
      low[g] = high[g];
      high[g] = windows[g][pack + 1];
    }
#pragma unroll
    for (int tap = 0; tap < pack_lanes; ++tap) {
      if (static_cast<unsigned>(pack * pack_lanes + tap - plan.lead) >= tap_count) continue;
      for_each_lane([&](int g, int lane) {
        const FloatPack& window = lane + tap < pack_lanes ? low[g] : high[g];
        sums[g].values[lane] += taps.values[tap] * window.values[(lane + tap) % pack_lanes];
      });
    }
  }
}

__device__ __forceinline__ void add_tap_row(const Plan& plan,
                                            const TargetGroup<false> (&groups)[groups_per_thread],
                                            Shared<FloatPack> source, Shared<FloatPack> weights,
                                            FloatPack (&sums)[groups_per_thread]) {
  const Axis& axis = plan.axes[width_axis];
#pragma unroll 1
  for (int tap = 0; tap < axis.taps.get_divisor(); ++tap) {
    const float weight = cast<float>(weights)[plan.lead + tap];
    const Shared<float> shifted = cast<float>(source) + tap * axis.dilation;
    for_each_lane([&](int g, int lane) {
      sums[g].values[lane] += weight * shifted[groups[g].get_window_start(plan, lane)];
    });
  }
}

/// Starts to copy a channel's filter, each row shifted by `lead` as the source is.
__device__ __forceinline__ void stage_weights(const Plan& plan, int channel,
                                              Global<const float> weights, Shared<float> staged) {
  const FastDivmod& taps = plan.axes[width_axis].taps;
  const int count = plan.tap_rows * taps.get_divisor();
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < count; i += block_threads) {
    int row = i;
    const int tap = taps.divmod(row);
    int source_row = plan.is_reversed ? count - 1 - i : i;
    const int source_tap = taps.divmod(source_row);
    copy_async<float>(staged + (row * plan.tap_packs * pack_lanes + plan.lead + tap),
                      weights + get_weight_offset(plan, channel, source_row, source_tap));
  }
}

/// Computes a group's NaN sums again without the staged zeros, which an infinite weight turns to
/// NaN.
template <bool unit_steps>
__device__ __forceinline__ void recompute_nans(const Plan& plan,
                                               const TargetGroup<unit_steps>& group,
                                               Global<const float> source, Shared<float> weights,
                                               FloatPack& sums) {
  Coordinates target = group.position;
#pragma unroll 1
  for (int lane = 0; lane < pack_lanes && group.has_lane(lane); ++lane) {
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < plan.tap_rows * plan.axes[width_axis].taps.get_divisor(); ++i) {
      int row = i;
      const int tap = plan.axes[width_axis].taps.divmod(row);
      const int offset = find_source_offset(plan, target, row, tap);
      if (offset < 0) continue;
      sum += weights[row * plan.tap_packs * pack_lanes + plan.lead + tap] * source[offset];
    }
#pragma unroll
    for (int i = 0; i < pack_lanes; ++i) {
      if (i == lane && std::isnan(sums.values[i])) sums.values[i] = sum;
    }
    target[width_axis] += group.lane_step;
  }
}

/// A block takes one tile.
template <Variant variant>
__global__ void __launch_bounds__(block_threads)
    depthwise_filter(SPOOL_CONSTANT(Plan) any_plan, SPOOL_CONSTANT(EpilogueOperands) epilogue,
                     FastDivmod channel_count, Global<const float> source,
                     Global<const float> weights, Global<float> target) {
  constexpr bool unit_steps = variant != Variant::General;
  const Plan plan = specialize<variant>(any_plan);
  int tile = static_cast<int>(blockIdx.x);
  const int channel = channel_count.divmod(tile);
  const Coordinates origin = locate_tile(plan, tile);
  const Shared<FloatPack> staged_source = shared_memory<FloatPack>();
  const Shared<FloatPack> staged_weights = staged_source + plan.get_source_capacity();
  source += channel * plan.source.channel_stride;
  target += channel * plan.target.channel_stride;
  wait_for_predecessors();
  stage_source(plan, origin, source, staged_source);
  stage_weights(plan, channel, weights, cast<float>(staged_weights));
  const float bias = epilogue.bias ? epilogue.bias[channel * epilogue.bias_stride] : 0.0F;
  wait_for_staging();

  const int group_count = plan.target_box.pack_count;
#pragma unroll 1
  for (int first = static_cast<int>(threadIdx.x); first < group_count;
       first += groups_per_thread * block_threads) {
    TargetGroup<unit_steps> groups[groups_per_thread];
    FloatPack sums[groups_per_thread] = {};
#pragma unroll
    for (int g = 0; g < groups_per_thread; ++g) {
      const int index = first + g * block_threads;
      groups[g] = TargetGroup<unit_steps>(plan, origin, index < group_count ? index : first);
      if (index >= group_count) groups[g].remaining = 0;
    }
#pragma unroll 1
    for (int row = 0; row < plan.tap_rows; ++row) {
      add_tap_row(plan, groups, staged_source + get_tap_row_offset(plan, row),
                  staged_weights + row * plan.tap_packs, sums);
    }
#pragma unroll
    for (int g = 0; g < groups_per_thread; ++g) {
      const float(&values)[pack_lanes] = sums[g].values;
      if (!std::isnan((values[0] + values[1]) + (values[2] + values[3]))) continue;
      recompute_nans(plan, groups[g], source, cast<float>(staged_weights), sums[g]);
    }

    for_each_lane([&](int g, int lane) { sums[g].values[lane] += bias; });
    FloatPack operands[groups_per_thread] = {};
    if (epilogue.addend) {
      load_groups(groups, epilogue.addend_layout, channel, epilogue.addend, operands);
      for_each_lane([&](int g, int lane) { sums[g].values[lane] += operands[g].values[lane]; });
    }
    if (epilogue.gate) load_groups(groups, epilogue.gate_layout, channel, epilogue.gate, operands);
    if (epilogue.gate || epilogue.relu) {
      for_each_lane([&](int g, int lane) {
        const float gate = epilogue.gate ? operands[g].values[lane] : 1;
        sums[g].values[lane] = apply_activation(sums[g].values[lane], epilogue.relu != 0, gate);
      });
    }
#pragma unroll
    for (int g = 0; g < groups_per_thread; ++g) {
      if (!groups[g].has_lane(0)) continue;
      if (unit_steps && plan.target.is_packed) {
        cast<FloatPack>(target + groups[g].get_offset(plan.target, 0))[0] = sums[g];
        continue;
      }
#pragma unroll
      for (int lane = 0; lane < pack_lanes; ++lane) {
        if (groups[g].has_lane(lane))
          target[groups[g].get_offset(plan.target, lane)] = sums[g].values[lane];
      }
    }
  }
}

}  // namespace depthwise
}  // namespace spool::gpu::inline SPOOL_TARGET
