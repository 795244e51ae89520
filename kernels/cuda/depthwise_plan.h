#pragma once

// How a depthwise convolution is cut into tiles. A tile is a box of one channel over the axes
// [samples, depth, height, width]. Samples count as an axis with one tap, so small planes share a
// block. Along the width, boxes are measured in packs of four floats.

#include <optional>

#include "cuda/fast_divmod.h"
#include "cuda/product.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace depthwise {

inline constexpr int block_threads = 128;
inline constexpr int axis_count = 4;
inline constexpr int width_axis = axis_count - 1;
inline constexpr int pack_lanes = 4;

/// Tap t of target o reads source (o * stride + t * dilation - padding) / spacing, if that divides.
struct Axis {
  int stride, dilation, padding;
  FastDivmod taps, spacing, tile_count;
  int tile_size;  ///< In targets.
};

struct Layout {
  int sizes[axis_count], strides[axis_count], channel_stride;
  int is_packed;  ///< Packs are contiguous and aligned.
};

/// A dense box in shared memory.
struct Box {
  FastDivmod sizes[axis_count];
  int pack_count;
};

struct Plan {
  Axis axes[axis_count];
  Layout source, target, weights;
  Box source_box, target_box;
  int source_steps[width_axis];  ///< Packs of the source box between neighbouring targets.
  int tap_steps[width_axis];     ///< The same between neighbouring taps.
  int channel_count, tile_count;
  int tap_rows;   ///< Taps over depth and height.
  int tap_packs;  ///< Packs in a row of taps that is shifted by `lead`.

  /// Floats that are staged before the first one needed, so that packs of the source are aligned.
  int lead;
  bool has_unit_steps;  ///< The stride and the dilation along the width are 1.
  bool has_rows;        ///< The depth or the height is more than a unit axis.
  bool has_spacing;     ///< Some axis has a spacing over 1.
  bool is_reversed;     ///< The taps run backwards.

  /// Packs of shared memory for the source box. Windows are read in whole packs, past its end too.
  constexpr int get_source_capacity() const { return source_box.pack_count + 2; }
};

/// What a kernel is compiled for. Each variant takes a subset of the plans of the one before.
enum class Variant : std::uint8_t { General, UnitSteps, Packed1d };

constexpr Variant choose_variant(const Plan& plan) {
  if (!plan.has_unit_steps) return Variant::General;
  return plan.has_rows || plan.has_spacing || !plan.source.is_packed || !plan.target.is_packed
             ? Variant::UnitSteps
             : Variant::Packed1d;
}

/// The same plan, with what `variant` implies as constants that the compiler can propagate.
template <Variant variant>
constexpr Plan specialize(Plan plan) {
  if constexpr (variant == Variant::Packed1d) {
    plan.has_rows = plan.has_spacing = false;
    plan.source.is_packed = plan.target.is_packed = true;
    plan.source.strides[width_axis] = plan.target.strides[width_axis] = 1;
    plan.tap_rows = 1;
    plan.axes[2].taps = FastDivmod();
  }
  return plan;
}

/// All zeros for an absent operand.
Layout make_layout(const Operand& operand);

/// Nothing if the launch is not a float32 depthwise convolution, if an operand spans 2^31
/// elements, or if the smallest tile does not fit in shared memory.
std::optional<Plan> make_plan(const Launch& call, Pass pass);

}  // namespace depthwise
}  // namespace spool::gpu::inline SPOOL_TARGET
