#pragma once

// What the forward and backward kernels of batch norm share: a block holds quads of one channel in
// registers between their sums and their results.

#include "cuda/norm/batch_norm_plan.h"
#include "cuda/quad.cuh"
#include "cuda/teamwork.cuh"

namespace spool::gpu::inline SPOOL_TARGET {

inline constexpr std::size_t channel_scratch_bytes = warp_size * sizeof(SumPair);

template <int quad_count>
struct ChannelBlock {
  __device__ explicit ChannelBlock(const ChannelLayout& channel_layout) : layout(channel_layout) {
    // The second kernel runs in reverse, to start with what the first left in the L2 cache.
    split = static_cast<int>(layout.phase == ChannelPhase::Apply ? gridDim.x - 1 - blockIdx.x
                                                                 : blockIdx.x);
    channel = layout.channels.divmod(split);
#pragma unroll
    for (int item = 0; item < quad_count; ++item) {
      samples[item] = static_cast<int>((split * quad_count + item) * blockDim.x + threadIdx.x);
      quads[item] = layout.axis.quads.divmod(samples[item]);
      const bool is_inside = samples[item] < layout.sample_count;
      lane_counts[item] = is_inside ? layout.axis.get_lane_count(quads[item]) : 0;
      if (!is_inside) samples[item] = 0;
      offsets[item] = get_row(item) * layout.row_length + quads[item] * layout.axis.quad_step;
    }
  }

  __device__ int get_row(int item) const {
    return samples[item] * layout.channels.get_divisor() + channel;
  }

  /// With a pool, quad q of a row is its window q. The last may be left out of the pool's output.
  __device__ bool is_pooled(int item) const {
    return lane_counts[item] > 0 && quads[item] < layout.pooled_length;
  }
  __device__ int get_pooled_offset(int item) const {
    return get_row(item) * layout.pooled_length + quads[item];
  }

  /// The thread that writes the channel's own results.
  __device__ bool is_leader() const { return split == 0 && threadIdx.x == 0; }

  /// Gives every thread the channel's sums, of which `add_own()` returns this thread's terms.
  /// Returns false in the phase that only leaves the block's sums in `partials`.
  template <class AddOwn>
  __device__ bool reduce(Global<SumPair> partials, SumPair& sums, AddOwn add_own) const {
    const int first = channel * layout.split_count;
    sums = {};
    if (layout.phase == ChannelPhase::Apply) {
#pragma unroll 1
      for (auto index = static_cast<int>(threadIdx.x); index < layout.split_count;
           index += static_cast<int>(blockDim.x)) {
        sums = sums + partials[first + index];
      }
    } else {
      sums = add_own();
    }
    sums = reduce_block(sums, SumPair(), shared_memory<SumPair>(), Plus());
    if (layout.phase != ChannelPhase::PartialSums) return true;
    if (threadIdx.x == 0) partials[first + split] = sums;
    return false;
  }

  const ChannelLayout& layout;
  int channel, split;
  int samples[quad_count], quads[quad_count], lane_counts[quad_count], offsets[quad_count];
};

/// Launches `kernel` for each phase, with the parameters that `bind(parameters, arguments)`
/// completes.
template <class Parameters, class KernelFunction, class Bind>
Routine make_channel_routine(const ChannelPlan& plan, KernelFunction kernel,
                             const Parameters& planned, std::size_t shared_bytes, Bind bind) {
  const ChannelLayout& layout = plan.layout;
  const std::int64_t block_count = std::int64_t{layout.channels.get_divisor()} * layout.split_count;
  const Grid grid = {block_count, plan.thread_count, shared_bytes};
  const bool is_split = layout.phase == ChannelPhase::Whole && layout.split_count > 1;
  const std::size_t partial_count = is_split ? block_count : 0;
  const auto run = [=](const Arguments& arguments) {
    const auto run_phase = [&](ChannelPhase phase) {
      Parameters parameters = planned;
      parameters.layout.phase = phase;
      parameters.partials = workspace<SumPair>(arguments, partial_count);
      bind(parameters, arguments);
      launch_programmatic(arguments, kernel, grid, parameters);
    };
    if (!is_split) return run_phase(planned.layout.phase);
    run_phase(ChannelPhase::PartialSums);
    run_phase(ChannelPhase::Apply);
  };
  return {run, partial_count * sizeof(SumPair)};
}

}  // namespace spool::gpu::inline SPOOL_TARGET
