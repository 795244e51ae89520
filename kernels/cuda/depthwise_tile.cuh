#pragma once

// Locating a tile of a depthwise convolution, and staging it in shared memory.

#include "cuda/depthwise_plan.h"
#include "spool/gpu.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace depthwise {

using FloatPack = Pack<float>;

struct Coordinates {
  constexpr int& operator[](int axis) { return values[axis]; }
  constexpr int operator[](int axis) const { return values[axis]; }

  int values[axis_count] = {};
};

/// Calls `visit(axis)` for the axes outside the width, innermost first. 1-D has only the samples.
template <class Visit>
__device__ __forceinline__ void for_each_outer_axis(const Plan& plan, Visit visit) {
  if (plan.has_rows) {
    visit(2);
    visit(1);
  }
  visit(0);
}

/// The first target of a tile.
__device__ __forceinline__ Coordinates locate_tile(const Plan& plan, int tile) {
  Coordinates origin;
  const auto locate = [&](int i) {
    origin[i] = (i == 0 ? tile : plan.axes[i].tile_count.divmod(tile)) * plan.axes[i].tile_size;
  };
  locate(width_axis);
  for_each_outer_axis(plan, locate);
  return origin;
}

__device__ __forceinline__ Coordinates locate_pack(const Plan& plan, const Box& box, int pack) {
  Coordinates position;
  position[width_axis] = box.sizes[width_axis].divmod(pack);
  for_each_outer_axis(plan,
                      [&](int i) { position[i] = i == 0 ? pack : box.sizes[i].divmod(pack); });
  return position;
}

/// Starts to copy a box from `origin`, with zeros outside the operand and between spaced values.
__device__ __forceinline__ void stage_box(const Plan& plan, const Box& box, const Layout& layout,
                                          const Coordinates& origin, bool has_spacing,
                                          Global<const float> channel, Shared<FloatPack> packs) {
  // Adds the offset of `coordinate` along axis i, and returns whether the operand has it.
  const auto advance = [&](int i, int coordinate, int& offset) {
    bool exists = coordinate >= 0;
    if (has_spacing) exists &= plan.axes[i].spacing.divmod(coordinate) == 0;
    offset += coordinate * layout.strides[i];
    return exists && coordinate < layout.sizes[i];
  };
#pragma unroll 1
  for (int pack = static_cast<int>(threadIdx.x); pack < box.pack_count; pack += block_threads) {
    const Coordinates position = locate_pack(plan, box, pack);
    bool row_exists = true;
    int row_offset = 0;
    for_each_outer_axis(
        plan, [&](int i) { row_exists &= advance(i, origin[i] + position[i], row_offset); });
    const int first = origin[width_axis] + position[width_axis] * pack_lanes;
    if (layout.is_packed) {
      const bool exists = row_exists && first >= 0 && first < layout.sizes[width_axis];
      copy_async<FloatPack>(
          packs + pack, cast<const FloatPack>(channel + (exists ? row_offset + first : 0)), exists);
      continue;
    }
#pragma unroll
    for (int lane = 0; lane < pack_lanes; ++lane) {
      int offset = row_offset;
      const bool exists = advance(width_axis, first + lane, offset) && row_exists;
      copy_async<float>(cast<float>(packs + pack) + lane, channel + (exists ? offset : 0), exists);
    }
  }
}

/// Starts to copy all that the tile at `target_origin` reads.
__device__ __forceinline__ void stage_source(const Plan& plan, const Coordinates& target_origin,
                                             Global<const float> channel, Shared<FloatPack> packs) {
  Coordinates origin;
#pragma unroll
  for (int i = 0; i < axis_count; ++i) {
    origin[i] = target_origin[i] * plan.axes[i].stride - plan.axes[i].padding;
  }
  origin[width_axis] -= plan.lead;
  stage_box(plan, plan.source_box, plan.source, origin, plan.has_spacing, channel, packs);
}

__device__ __forceinline__ void wait_for_staging() {
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();
}

/// Four targets in one row of a tile. With unit steps they are neighbours, which share their
/// windows in registers. Otherwise they interleave with other threads', to avoid bank conflicts.
template <bool unit_steps>
struct TargetGroup {
  TargetGroup() = default;
  __device__ __forceinline__ TargetGroup(const Plan& plan, const Coordinates& origin, int index)
      : position(locate_pack(plan, plan.target_box, index)),
        column(position[width_axis]),
        lane_step(unit_steps ? 1 : plan.target_box.sizes[width_axis].get_divisor()) {
    position[width_axis] = origin[width_axis] + column * (unit_steps ? pack_lanes : 1);
    remaining = plan.target.sizes[width_axis] - position[width_axis];
    for_each_outer_axis(plan, [&](int i) {
      source_row += position[i] * plan.source_steps[i];
      position[i] += origin[i];
      if (position[i] >= plan.target.sizes[i]) remaining = 0;
    });
  }

  __device__ bool has_lane(int lane) const { return lane * lane_step < remaining; }

  __device__ int get_offset(const Layout& layout, int lane) const {
    int offset = lane * lane_step * layout.strides[width_axis];
#pragma unroll
    for (int i = 0; i < axis_count; ++i) offset += position[i] * layout.strides[i];
    return offset;
  }

  /// The float of the source box that a lane reads at its first tap.
  __device__ int get_window_start(const Plan& plan, int lane) const {
    return source_row * pack_lanes + plan.lead +
           (column + lane * lane_step) * plan.axes[width_axis].stride;
  }

  Coordinates position;  ///< Of lane 0, in the operand.
  int column, lane_step;
  int remaining = 0;   ///< Targets from lane 0 to the end of the row; 0 if the row does not exist.
  int source_row = 0;  ///< The pack of the source box at which the first row of taps starts.
};

/// The packs of the source box from the first row of taps to row `tap_row`.
__device__ __forceinline__ int get_tap_row_offset(const Plan& plan, int tap_row) {
  const int height_tap = plan.axes[2].taps.divmod(tap_row);
  return tap_row * plan.tap_steps[1] + height_tap * plan.tap_steps[2];
}

/// The offset in a channel of the source that one tap of `target` reads, or -1 for padding and for
/// the zeros between spaced values.
__device__ __forceinline__ int find_source_offset(const Plan& plan, const Coordinates& target,
                                                  int tap_row, int tap) {
  const int height_tap = plan.axes[2].taps.divmod(tap_row);
  const Coordinates taps{{0, tap_row, height_tap, tap}};
  int offset = 0;
#pragma unroll
  for (int i = 0; i < axis_count; ++i) {
    const Axis& axis = plan.axes[i];
    int coordinate = target[i] * axis.stride + taps[i] * axis.dilation - axis.padding;
    if (coordinate < 0 || axis.spacing.divmod(coordinate) != 0 ||
        coordinate >= plan.source.sizes[i]) {
      return -1;
    }
    offset += coordinate * plan.source.strides[i];
  }
  return offset;
}

__device__ __forceinline__ int get_weight_offset(const Plan& plan, int channel, int tap_row,
                                                 int tap) {
  const int height_tap = plan.axes[2].taps.divmod(tap_row);
  const int(&strides)[axis_count] = plan.weights.strides;
  return channel * strides[0] + tap_row * strides[1] + height_tap * strides[2] + tap * strides[3];
}

}  // namespace depthwise
}  // namespace spool::gpu::inline SPOOL_TARGET
