#include "cuda/norm/batch_norm_plan.h"

#include "cuda/gpu_backend.h"
#include "cuda/walk.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

int count_threads(std::int64_t quad_count, int quads_per_thread) {
  return static_cast<int>(divide_up(quad_count, quads_per_thread * warp_size) * warp_size);
}

}  // namespace

Shape ChannelPlan::get_strides() const {
  return {std::int64_t{layout.channels.get_divisor()} * layout.row_length, layout.row_length, 1};
}

ChannelPlan plan_channels(const Launch& launch, bool is_training, bool needs_whole_channel) {
  const Shape& shape = launch.inputs[0].shape;
  const auto fusion = launch.attributes<BatchNormFusion>();
  const std::int64_t length = shape.numel() / (shape[0] * shape[1]);
  ChannelPlan plan = {};
  ChannelLayout& layout = plan.layout;
  layout.channels = FastDivmod(shape[1]);
  layout.sample_count = static_cast<int>(shape[0]);
  layout.row_length = static_cast<int>(length);
  layout.window = static_cast<int>(fusion.window);
  layout.pooled_length = static_cast<int>(fusion.pooled_length);
  layout.inverse_count = static_cast<float>(1.0 / static_cast<double>(shape[0] * length));
  layout.phase = is_training ? ChannelPhase::Whole : ChannelPhase::Inference;
  const Shape strides = plan.get_strides();
  layout.axis = fusion.window > 0 ? QuadAxis::make_consecutive(length, layout.window)
                                  : QuadAxis::choose(length, {&strides, 1});

  // Each warp repeats the reduction and the statistics. More quads for a thread save that work once
  // a multiprocessor has enough warps to hide latency.
  constexpr int saturating_threads = 512;
  const std::int64_t quad_count = shape[0] * layout.axis.get_quad_count();
  const std::int64_t blocks_per_multiprocessor =
      divide_up(shape[1], GpuBackend::of(launch).properties().multiprocessors);
  plan.quads_per_thread = has_16_bit_operand(launch) ? max_quads_per_thread : 1;
  while (plan.quads_per_thread < max_quads_per_thread &&
         quad_count > std::int64_t{plan.quads_per_thread} * warp_size &&
         count_threads(quad_count, plan.quads_per_thread) * blocks_per_multiprocessor >
             saturating_threads) {
    plan.quads_per_thread *= 2;
  }

  // Every block of a split channel reads the sums of all, so a very long one takes larger blocks.
  constexpr int split_threads = 256;
  constexpr std::int64_t max_splits = 512;
  plan.thread_count = count_threads(quad_count, plan.quads_per_thread);
  const int max_threads = is_training || needs_whole_channel ? max_channel_threads : split_threads;
  if (plan.thread_count > max_threads) {
    const bool is_very_long = is_training && plan.thread_count > max_splits * split_threads;
    plan.thread_count = is_very_long ? max_channel_threads : split_threads;
  }
  layout.split_count =
      static_cast<int>(divide_up(quad_count, plan.thread_count * plan.quads_per_thread));
  return plan;
}

std::optional<Shape> get_row_strides(const Operand& operand) {
  Walk<1> row;
  for (int axis = operand.shape.rank() - 1; axis >= 2; --axis) {
    row.add_outer(operand.shape[axis], {operand.strides[axis]});
  }
  if (row.rank > 1) return std::nullopt;
  return Shape{operand.strides[0], operand.strides[1], row.strides[0][0]};
}

}  // namespace spool::gpu::inline SPOOL_TARGET
