#include "cuda/depthwise_plan.h"

#include <algorithm>

#include "cuda/gpu_backend.h"
#include "cuda/walk.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace depthwise {
namespace {

constexpr std::int64_t max_coordinate = 1 << 29;  // Sums of a few still fit an int.

bool has_32_bit_offsets(const Operand& operand) {
  return !operand.present() || extent_in_bytes(operand) / sizeof(float) <= INT32_MAX;
}

/// Sets tiles of up to `max_packs` packs of targets. Returns the packs of shared memory that a
/// block needs; the boxes are valid only if that is a plausible number.
double set_tiles(Plan& plan, int max_packs) {
  double source_packs = 1;
  int target_packs = 1;
  plan.tile_count = 1;
  for (int i = width_axis; i >= 0; --i) {
    Axis& axis = plan.axes[i];
    const int unit = i == width_axis ? pack_lanes : 1;
    const std::int64_t size = divide_up(plan.target.sizes[i], unit);
    // Outer axes with taps need a share of the tile, or their halo would dominate it.
    const bool has_outer_taps = std::any_of(
        plan.axes, plan.axes + i, [](const Axis& outer) { return outer.taps.get_divisor() > 1; });
    const int max_size = std::clamp(max_packs / target_packs, 1, has_outer_taps ? 16 : max_packs);
    std::int64_t tile_size = divide_up(size, divide_up(size, max_size));
    if (i == width_axis && tile_size < size) tile_size += tile_size % 2;  // Whole sectors.
    const std::int64_t reach = (tile_size * unit - 1) * axis.stride + 1 +
                               std::int64_t{axis.taps.get_divisor() - 1} * axis.dilation;
    const std::int64_t staged_size = divide_up(reach + (i == width_axis ? plan.lead : 0), unit);
    if (i < width_axis) {
      plan.source_steps[i] = static_cast<int>(std::min(source_packs * axis.stride, 0x1p30));
      plan.tap_steps[i] = static_cast<int>(std::min(source_packs * axis.dilation, 0x1p30));
    }
    axis.tile_size = static_cast<int>(tile_size * unit);
    axis.tile_count = FastDivmod(divide_up(size, tile_size));
    plan.tile_count *= axis.tile_count.get_divisor();
    plan.source_box.sizes[i] = FastDivmod(std::min(staged_size, max_coordinate));
    plan.target_box.sizes[i] = FastDivmod(tile_size);
    source_packs *= static_cast<double>(staged_size);
    target_packs *= static_cast<int>(tile_size);
  }
  plan.source_box.pack_count = static_cast<int>(std::min(source_packs, 0x1p30));
  plan.target_box.pack_count = target_packs;
  return source_packs + std::max<double>(target_packs, 1.0 * plan.tap_rows * plan.tap_packs);
}

/// Prefers large tiles, as long as they leave enough blocks in the grid and on a multiprocessor.
bool choose_tiles(Plan& plan, const runtime::Properties& device) {
  constexpr double preferred_packs = 2048;
  const double max_packs = static_cast<double>(device.shared_bytes) / (pack_lanes * sizeof(float));
  for (int target_packs = 4 * block_threads; target_packs >= 2; target_packs /= 2) {
    const double shared_packs = set_tiles(plan, target_packs);
    const bool fills_device = std::int64_t{plan.tile_count} * plan.channel_count >=
                              std::int64_t{2} * device.multiprocessors;
    if (target_packs > block_threads ? shared_packs <= preferred_packs && fills_device
                                     : shared_packs + block_threads <= max_packs) {
      return true;
    }
  }
  return false;
}

}  // namespace

Layout make_layout(const Operand& operand) {
  if (!operand.present()) return {};
  const Operand full = kernels::with_three_spatial_axes(operand);
  const auto get_stride = [&](int axis) {
    return static_cast<int>(full.shape[axis] > 1 ? full.strides[axis] : 0);
  };
  Layout layout{.channel_stride = get_stride(1)};
  for (int i = 0; i < axis_count; ++i) {
    layout.sizes[i] = static_cast<int>(full.shape[i == 0 ? 0 : i + 1]);
    layout.strides[i] = get_stride(i == 0 ? 0 : i + 1);
  }
  int multiples = layout.channel_stride | layout.sizes[width_axis];
  for (int i = 0; i < width_axis; ++i) multiples |= layout.strides[i];
  layout.is_packed = layout.strides[width_axis] == 1 && multiples % pack_lanes == 0;
  return layout;
}

std::optional<Plan> make_plan(const Launch& call, Pass pass) {
  const auto convolution = call.attributes<kernels::Convolution>();
  const Operand& source = call.inputs[0];
  const Operand& weights = pass == Pass::WeightGrad ? call.outputs[0] : call.inputs[1];
  const Operand& target = pass == Pass::WeightGrad ? call.inputs[1] : call.outputs[0];
  const auto is_float = [](const Operand& operand) {
    return !operand.present() || (operand.dtype == DType::Float32 && has_32_bit_offsets(operand) &&
                                  operand.shape.numel() <= INT32_MAX);
  };
  if (weights.shape[1] != 1 || weights.shape[0] != convolution.groups ||
      !std::ranges::all_of(call.inputs, is_float) || !std::ranges::all_of(call.outputs, is_float)) {
    return std::nullopt;
  }

  // The input gradient is the reversed filter, run over dy with zeros put between its values.
  const bool is_reversed = pass == Pass::InputGrad;
  Plan plan{.source = make_layout(source),
            .target = make_layout(target),
            .weights = make_layout(weights),
            .channel_count = static_cast<int>(convolution.groups),
            .is_reversed = is_reversed};
  for (int i = 0; i < axis_count; ++i) {
    const auto window = i == 0 ? kernels::WindowAxis() : convolution.window.axes[i - 1];
    const std::int64_t size = std::max(plan.source.sizes[i], plan.target.sizes[i]);
    if (std::max({window.span(), window.dilation, window.padding}) > max_coordinate ||
        window.stride > max_coordinate / size) {
      return std::nullopt;
    }
    plan.axes[i] = {.stride = static_cast<int>(is_reversed ? 1 : window.stride),
                    .dilation = static_cast<int>(window.dilation),
                    .padding = static_cast<int>(is_reversed ? window.span() - 1 - window.padding
                                                            : window.padding),
                    .taps = FastDivmod(window.size),
                    .spacing = FastDivmod(is_reversed ? window.stride : 1)};
    plan.has_spacing |= is_reversed && window.stride > 1;
  }
  plan.has_rows = source.shape.rank() > 3;
  plan.tap_rows = plan.axes[1].taps.get_divisor() * plan.axes[2].taps.get_divisor();
  const Axis& width = plan.axes[width_axis];
  plan.lead = -width.padding & (pack_lanes - 1);
  plan.tap_packs = static_cast<int>(divide_up(plan.lead + width.taps.get_divisor(), pack_lanes));
  plan.has_unit_steps = width.stride == 1 && width.dilation == 1;
  plan.source.is_packed &= width.spacing.get_divisor() == 1;
  if (!choose_tiles(plan, GpuBackend::of(call).properties())) return std::nullopt;
  return plan;
}

}  // namespace depthwise
}  // namespace spool::gpu::inline SPOOL_TARGET
