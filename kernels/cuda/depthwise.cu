// Depthwise convolution does a few multiplications for each byte, so it is a copy with arithmetic
// on the way: a block stages one tile with its halo, and many blocks per multiprocessor overlap
// their loads. Taps and targets that do not exist are skipped, never multiplied by zero, and
// NaN sums are computed again without padding, so an infinity reaches only the results that read
// it.

#include <algorithm>

#include "cuda/depthwise_filter.cuh"
#include "cuda/depthwise_weight_grad.cuh"
#include "cuda/walk.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace depthwise {
namespace {

Plan bind_addresses(Plan plan, const void* source, const void* target) {
  plan.source.is_packed &= is_aligned(source);
  plan.target.is_packed &= is_aligned(target);
  return plan;
}

Routine prepare_filter(const Launch& call, const Plan& plan) {
  using kernels::Epilogue;
  const EpilogueOperands epilogue{
      .addend_layout = make_layout(call.inputs[Epilogue::addend]),
      .gate_layout = make_layout(call.inputs[Epilogue::gate]),
      .bias_stride = static_cast<int>(stride_of(call.inputs[Epilogue::bias], 0)),
      .relu = static_cast<int>(call.attributes<kernels::Convolution>().epilogue.relu)};
  const Grid grid{
      std::int64_t{plan.tile_count} * plan.channel_count, block_threads,
      (plan.get_source_capacity() + plan.tap_rows * plan.tap_packs) * sizeof(FloatPack)};
  return {[=](const Arguments& arguments) {
    constexpr std::array variants = {depthwise_filter<Variant::General>,
                                     depthwise_filter<Variant::UnitSteps>,
                                     depthwise_filter<Variant::Packed1d>};
    const Plan bound = bind_addresses(plan, arguments.inputs[0], arguments.outputs[0]);
    EpilogueOperands bound_epilogue = epilogue;
    bound_epilogue.bias = input<float>(arguments, Epilogue::bias);
    bound_epilogue.addend = input<float>(arguments, Epilogue::addend);
    bound_epilogue.gate = input<float>(arguments, Epilogue::gate);
    bound_epilogue.addend_layout.is_packed &= is_aligned(arguments.inputs[Epilogue::addend]);
    bound_epilogue.gate_layout.is_packed &= is_aligned(arguments.inputs[Epilogue::gate]);
    launch_programmatic(arguments, variants[static_cast<int>(choose_variant(bound))], grid, bound,
                        bound_epilogue, FastDivmod(plan.channel_count), input<float>(arguments, 0),
                        input<float>(arguments, 1), output<float>(arguments, 0));
  }};
}

/// A second output, if there is one, gets the sum of dy for each channel.
Routine prepare_weight_grad(const Launch& call, const Plan& plan) {
  constexpr std::int64_t blocks_per_multiprocessor = 8;
  constexpr std::int64_t max_splits = 256;  // One block adds their partial sums.
  const int row_taps =
      plan.axes[width_axis].taps.get_divisor() + (plan.has_unit_steps ? plan.lead : 0);
  GradientSplit split{.segments_per_row = FastDivmod(divide_up(row_taps, segment_taps))};
  split.segment_count = plan.tap_rows * split.segments_per_row.get_divisor();
  const std::int64_t segment_blocks = divide_up(split.segment_count, block_threads);
  split.block_segments = static_cast<int>(divide_up(split.segment_count, segment_blocks));
  split.slice_count = FastDivmod(block_threads / split.block_segments);
  const bool has_bias = call.outputs.size() > 1;
  for (int axis = 0; has_bias && axis < call.outputs[1].shape.rank(); ++axis) {
    if (call.outputs[1].shape[axis] == 1) continue;
    split.bias_stride = static_cast<int>(call.outputs[1].strides[axis]);
  }

  const std::int64_t group_count = plan.channel_count * segment_blocks;
  const std::int64_t block_count =
      std::min(blocks_per_multiprocessor * GpuBackend::of(call).properties().multiprocessors,
               std::int64_t{GpuBackend::arrival_counters});
  const std::int64_t split_count = std::clamp<std::int64_t>(
      block_count / group_count, 1, std::min(divide_up(plan.tile_count, 2), max_splits));
  const std::size_t partial_count =
      split_count > 1 ? group_count * split_count * split.get_sum_count() : 0;
  const Grid grid{
      {plan.channel_count, split_count, segment_blocks},
      block_threads,
      std::max((plan.get_source_capacity() + plan.target_box.pack_count) * sizeof(FloatPack),
               sizeof(float) * split.slice_count.get_divisor() * split.get_sum_count())};
  const auto run = [=](const Arguments& arguments) {
    constexpr std::array variants = {depthwise_weight_grad<Variant::General>,
                                     depthwise_weight_grad<Variant::UnitSteps>,
                                     depthwise_weight_grad<Variant::Packed1d>};
    const Plan bound = bind_addresses(plan, arguments.inputs[0], arguments.inputs[1]);
    launch_programmatic(
        arguments, variants[static_cast<int>(choose_variant(bound))], grid, bound, split,
        input<float>(arguments, 0), input<float>(arguments, 1), output<float>(arguments, 0),
        has_bias ? output<float>(arguments, 1) : Global<float>(),
        workspace<float>(arguments, partial_count),
        GpuBackend::of(arguments).reserve_counters(split_count > 1 ? group_count : 0));
  };
  return {run, partial_count * sizeof(float)};
}

}  // namespace
}  // namespace depthwise

std::optional<Routine> prepare_depthwise(const Launch& call, Pass pass) {
  const std::optional<depthwise::Plan> plan = depthwise::make_plan(call, pass);
  if (!plan) return std::nullopt;
  return pass == Pass::WeightGrad ? depthwise::prepare_weight_grad(call, *plan)
                                  : depthwise::prepare_filter(call, *plan);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
