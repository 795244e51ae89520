#pragma once

// scatter_add without atomics: one thread or one warp owns each line of the target, and the order
// of its additions depends only on the shapes and the indices.

#include <algorithm>

#include "cuda/indexing.h"
#include "cuda/warp_collectives.cuh"
#include "spool/kernels/convert.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace line_scatter {

using enum IndexTrack::Name;

inline constexpr int block_warps = 4;
inline constexpr int block_threads = block_warps * warp_size;
inline constexpr int batch_size = 8;  // Loads of each operand that a thread has in flight.
inline constexpr int bin_bits = 12;

/// The index as lines along the scattered axis, each cut into `split_count` equal parts.
struct IndexLines {
  explicit IndexLines(const IndexOperands& operands)
      : lines(operands.make_walk([&](int axis) { return axis != operands.axis; })),
        strides(operands.strides[operands.axis]),
        length(operands.shape[operands.axis]),
        limit(operands.limit),
        limit_stride(operands.limit_stride) {}

  IndexWalk lines;
  IndexWalk::Offsets strides;
  std::int64_t length, limit, limit_stride;
  Divisor split_count;
  std::int64_t split_length = 0;
};

template <class T, class Stored>
__global__ void scatter_add_serial(SPOOL_CONSTANT(IndexLines) layout, Global<const Stored> values,
                                   Global<const std::int64_t> index, Global<T> target,
                                   Reporter reporter) {
  const auto first = layout.lines.at(first_item());
  wait_for_predecessors();
  if (first_item() >= layout.lines.count) return;
#pragma unroll 1
  for (std::int64_t i = 0; i < layout.length; ++i) {
    const std::int64_t bin = index[first[Index] + i * layout.strides[Index]];
    if (is_valid_index(bin, layout.limit)) {
      target[first[Indexed] + bin * layout.limit_stride] +=
          kernels::convert<T, Stored>(values[first[Dense] + i * layout.strides[Dense]]);
    } else {
      reporter.raise(first[Position] + i * layout.strides[Position], bin, layout.limit);
    }
  }
}

/// Adds each lane's `value` to bins[bin], unless `bin` is negative. Lanes with equal bins first
/// sum their values by pointer jumping, so that only the last of them writes.
template <class T>
__device__ __forceinline__ void add_to_bins(Shared<T> bins, int bin, T value) {
  const unsigned peers = match_lanes<bin_bits>(bin) & ballot(bin >= 0);
  int previous = bin >= 0 ? find_highest_bit(peers & get_lower_lanes()) : -1;
  while (ballot(previous >= 0) != 0) {
    const T previous_sum = __shfl_sync(whole_warp, value, previous);
    const int before_previous = __shfl_sync(whole_warp, previous, previous);
    if (previous < 0) continue;
    value += previous_sum;
    previous = before_previous;
  }
  if (bin >= 0 && peers >> get_lane_index() == 1) bins[bin] += value;
  __syncwarp();
}

/// A warp sums one part of a line in shared memory. It adds the sums to the target, or stores them
/// in `partials` [lines, splits, limit] if that is not null.
template <class T, class Stored>
__global__ void __launch_bounds__(block_threads)
    scatter_add_binned(SPOOL_CONSTANT(IndexLines) layout, Global<const Stored> values,
                       Global<const std::int64_t> index, Global<T> target, Global<T> partials,
                       Reporter reporter) {
  const int lane = get_lane_index();
  const int limit = static_cast<int>(layout.limit);
  const Shared<T> bins = shared_memory<T>() + get_warp_index() * limit;
  const std::int64_t part = first_item() / warp_size;
  std::int64_t line = part;
  const std::int64_t begin = layout.split_count.take_digit(line) * layout.split_length;
  const int length = static_cast<int>(std::min(layout.split_length, layout.length - begin));
  const auto first = layout.lines.at(line);
  values += first[Dense] + begin * layout.strides[Dense];
  index += first[Index] + begin * layout.strides[Index];
  for (int bin = lane; bin < limit; bin += warp_size) bins[bin] = -T(0);  // Keeps a target's -0.
  __syncwarp();
  wait_for_predecessors();
  if (line >= layout.lines.count) return;

  int first_bad = length;
  for (int start = 0; start < length; start += batch_size * warp_size) {
    std::int64_t indices[batch_size];
    T terms[batch_size];
#pragma unroll
    for (int i = 0; i < batch_size; ++i) {
      const int position = start + i * warp_size + lane;
      indices[i] = position < length ? index[position * layout.strides[Index]] : -1;
      terms[i] = position < length
                     ? kernels::convert<T, Stored>(values[position * layout.strides[Dense]])
                     : T(0);
    }
#pragma unroll
    for (int i = 0; i < batch_size; ++i) {
      if (start + i * warp_size >= length) break;
      const bool is_valid = is_valid_index(indices[i], limit);
      if (!is_valid) first_bad = std::min(first_bad, start + i * warp_size + lane);
      add_to_bins<T>(bins, is_valid ? static_cast<int>(indices[i]) : -1, terms[i]);
    }
  }

  const Global<T> sums = partials ? partials + part * limit : target + first[Indexed];
  const std::int64_t stride = partials ? 1 : layout.limit_stride;
  for (int start = lane; start < limit; start += batch_size * warp_size) {
    T old_sums[batch_size];
#pragma unroll
    for (int i = 0; i < batch_size; ++i) {
      const int bin = start + i * warp_size;
      old_sums[i] = bin < limit && !partials ? static_cast<T>(sums[bin * stride]) : -T(0);
    }
#pragma unroll
    for (int i = 0; i < batch_size; ++i) {
      const int bin = start + i * warp_size;
      if (bin < limit) sums[bin * stride] = old_sums[i] + bins[bin];
    }
  }
  if (first_bad < length) {
    reporter.raise(first[Position] + (begin + first_bad) * layout.strides[Position],
                   index[first_bad * layout.strides[Index]], limit);
  }
}

/// `lane_count` lanes sum the partials of each element of the target.
template <class T>
__global__ void add_partial_bins(SPOOL_CONSTANT(IndexLines) layout, Divisor limit, int lane_count,
                                 Global<const T> partials, Global<T> target) {
  const int lane = static_cast<int>(threadIdx.x) % lane_count;
  std::int64_t line = first_item() >> find_highest_bit(lane_count);
  const std::int64_t bin = limit.take_digit(line);
  const std::int64_t split_count = line < layout.lines.count ? layout.split_count.value() : 0;
  wait_for_predecessors();
  kernels::Total<T> sum = -T(0);
#pragma unroll 8
  for (std::int64_t split = lane; split < split_count; split += lane_count) {
    sum += partials[(line * split_count + split) * layout.limit + bin];
  }
  sum = sum_lanes(sum, lane_count);
  if (lane == 0 && split_count > 0) {
    target[layout.lines.at(line)[Indexed] + bin * layout.limit_stride] += static_cast<T>(sum);
  }
}

template <class T, class Stored>
Routine prepare_serial(const IndexOperands& operands) {
  const IndexLines layout(operands);
  return {[=](const Arguments& arguments) {
    launch_programmatic(arguments, scatter_add_serial<T, Stored>,
                        {divide_up(layout.lines.count, block_threads), block_threads}, layout,
                        input<Stored>(arguments, 0), input<std::int64_t>(arguments, 1),
                        output<T>(arguments, 0), Reporter(arguments));
  }};
}

template <class T, class Stored>
Routine prepare_binned(const IndexOperands& operands) {
  IndexLines layout(operands);
  constexpr std::int64_t saturating_warps = 4096;
  constexpr std::int64_t max_split_length = 1 << 16;  // Bounds the rounding error of a bin.
  const std::int64_t min_split_length = std::max<std::int64_t>(1024, layout.limit);
  layout.split_length =
      std::clamp(divide_up(layout.length, divide_up(saturating_warps, layout.lines.count)),
                 min_split_length, max_split_length);
  const std::int64_t split_count = divide_up(layout.length, layout.split_length);
  layout.split_count = Divisor(split_count);
  const std::int64_t part_count = layout.lines.count * split_count;
  const std::size_t partial_count = split_count > 1 ? part_count * layout.limit : 0;
  const Grid grid{divide_up(part_count, block_warps), block_threads,
                  block_warps * layout.limit * sizeof(T)};
  const auto run = [=](const Arguments& arguments) {
    const auto partials = workspace<T>(arguments, partial_count);
    launch_programmatic(arguments, scatter_add_binned<T, Stored>, grid, layout,
                        input<Stored>(arguments, 0), input<std::int64_t>(arguments, 1),
                        output<T>(arguments, 0), partials, Reporter(arguments));
    if (partial_count == 0) return;
    const int lane_count = power_of_two_for(divide_up(split_count, batch_size), warp_size);
    const std::int64_t thread_count = layout.lines.count * layout.limit * lane_count;
    launch_programmatic(arguments, add_partial_bins<T>, {divide_up(thread_count, 256), 256}, layout,
                        Divisor(layout.limit), lane_count, partials, output<T>(arguments, 0));
  };
  return {run, partial_count * sizeof(T)};
}

/// Whether bins fit in shared memory, and their traffic is not far above that of the values.
inline bool suits_bins(const IndexOperands& operands, std::size_t element_bytes) {
  constexpr std::size_t max_bytes_per_warp = sizeof(float) << bin_bits;
  const std::int64_t length = operands.shape[operands.axis];
  // An index that selects whole rows is cheaper to sort once than to bin for each column.
  const bool selects_rows =
      operands.strides[operands.axis][Dense] != 1 &&
      operands.make_walk([&](int axis) { return operands.strides[axis][Index] == 0; }).count > 1;
  return operands.limit * element_bytes <= max_bytes_per_warp && operands.limit <= 16 * length &&
         !selects_rows;
}

}  // namespace line_scatter
}  // namespace spool::gpu::inline SPOOL_TARGET
