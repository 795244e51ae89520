#pragma once

// scatter_add as a sort and a segmented sum. Each line of the index is sorted once, however many
// columns share it (as in an embedding's gradient). A thread then sums the runs of equal indices in
// one tile of the sorted line. A run that continues past the tile is carried to the next level,
// which treats the carries as a sorted line that is tile_length times shorter.

#include <algorithm>

#include "cuda/indexing.h"
#include "cuda/sort.h"
#include "cuda/teamwork.cuh"
#include "spool/kernels/convert.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace sorted_scatter {

using enum IndexTrack::Name;
using Key = std::uint32_t;  // An index, or the limit for an entry that is skipped.

inline constexpr int block_threads = 256;
inline constexpr int tile_length = 32;
inline constexpr int batch_size = 8;  // Entries whose loads are in flight together.

struct SortedLayout {
  IndexWalk lines;    // The other axes along which the index varies.
  IndexWalk columns;  // The axes along which it is broadcast.
  IndexWalk::Offsets strides;
  Divisor column_count;
  std::int64_t limit, limit_stride;
};

static __global__ void extract_keys(SPOOL_CONSTANT(SortedLayout) layout, Divisor length,
                                    Global<const std::int64_t> index, Global<Key> keys,
                                    Reporter reporter) {
  std::int64_t line = first_item();
  const std::int64_t position = length.take_digit(line);
  const auto first = layout.lines.at(line);
  wait_for_predecessors();
  if (line >= layout.lines.count) return;
  const std::int64_t value = index[first[Index] + position * layout.strides[Index]];
  const bool is_valid = is_valid_index(value, layout.limit);
  keys[first_item()] = static_cast<Key>(is_valid ? value : layout.limit);
  if (!is_valid) {
    reporter.raise(first[Position] + position * layout.strides[Position], value, layout.limit);
  }
}

/// `keys` are [lines, length], and `carries` are [lines, tile_count, columns].
/// On the first level `positions` point into the operand `values`. On the others they are null,
/// and `values` are the previous level's carries. Only the tile in which a run ends adds to the
/// target, so no two threads of a launch write the same element.
template <class T, class Stored>
__global__ void __launch_bounds__(block_threads)
    sum_sorted_runs(SPOOL_CONSTANT(SortedLayout) layout, int length, Divisor tile_count,
                    Global<const Key> keys, Global<const int> positions,
                    Global<const Stored> values, Global<T> target, Global<Key> carry_keys,
                    Global<T> carries) {
  std::int64_t line = first_item();
  const std::int64_t column = layout.column_count.take_digit(line);
  const std::int64_t tile = line;
  const int begin = static_cast<int>(tile_count.take_digit(line)) * tile_length;
  const int remaining = length - begin;
  const std::int64_t first_entry = line * length + begin;
  const auto line_offsets = layout.lines.at(line);
  const auto column_offsets = layout.columns.at(column);
  const std::int64_t value_stride = positions ? layout.strides[Dense] : layout.columns.count;
  values += positions ? line_offsets[Dense] + column_offsets[Dense]
                      : first_entry * layout.columns.count + column;
  target += line_offsets[Indexed] + column_offsets[Indexed];
  const auto limit = static_cast<Key>(layout.limit);
  wait_for_predecessors();
  if (line >= layout.lines.count) return;

  T sum = -T(0);
  Key carry_key = limit;
#pragma unroll 1
  for (int start = 0; start < tile_length && start < remaining; start += batch_size) {
    Key batch_keys[batch_size + 1];
    int sources[batch_size];
#pragma unroll
    for (int i = 0; i <= batch_size; ++i) {
      batch_keys[i] = start + i < remaining ? keys[first_entry + start + i] : limit;
    }
#pragma unroll
    for (int i = 0; i < batch_size; ++i) {
      const int entry = start + i;
      sources[i] = positions && entry < remaining ? positions[first_entry + entry] : entry;
    }
    T terms[batch_size], old_sums[batch_size];
    bool ends_run[batch_size];
#pragma unroll
    for (int i = 0; i < batch_size; ++i) {
      const Key key = batch_keys[i];
      ends_run[i] = key < limit && key != batch_keys[i + 1];
      terms[i] =
          key < limit ? kernels::convert<T, Stored>(values[sources[i] * value_stride]) : -T(0);
      old_sums[i] = ends_run[i] ? static_cast<T>(target[key * layout.limit_stride]) : T(0);
    }
#pragma unroll
    for (int i = 0; i < batch_size; ++i) {
      sum += terms[i];
      if (!ends_run[i]) continue;
      target[batch_keys[i] * layout.limit_stride] = old_sums[i] + sum;
      sum = -T(0);
    }
    carry_key = ends_run[batch_size - 1] ? limit : batch_keys[batch_size - 1];
  }
  if (!carries) return;
  if (column == 0) carry_keys[tile] = carry_key;
  if (carry_key < limit) carries[first_item()] = sum;
}

template <class T, class Stored>
Routine make_routine(const SortedLayout& layout, const SortProblem& sort) {
  const std::int64_t line_count = layout.lines.count;
  const std::int64_t key_count = line_count * sort.length;
  std::int64_t carry_count = 0;
  for (std::int64_t length = sort.length; length > tile_length;) {
    length = divide_up(length, tile_length);
    carry_count += line_count * length;
  }
  // The sort's own workspace comes first, then the carries, then all 32-bit arrays.
  const std::size_t carries_offset = get_sort_workspace_bytes(sort, sizeof(Key));
  const std::size_t words_offset = carries_offset + carry_count * layout.columns.count * sizeof(T);
  const std::int64_t word_count = 3 * key_count + carry_count;

  const auto run = [=](const Arguments& arguments) {
    const auto unsorted_keys = workspace<Key>(arguments, word_count, words_offset);
    const SortOutput<Key> sorted{
        unsorted_keys + key_count, cast<int>(unsorted_keys + 2 * key_count), {}};
    launch_programmatic(arguments, extract_keys,
                        {divide_up(key_count, block_threads), block_threads}, layout,
                        Divisor(sort.length), input<std::int64_t>(arguments, 1), unsorted_keys,
                        Reporter(arguments));
    launch_sort<Key>(arguments, sort, unsorted_keys, sorted);

    Global<const Key> keys = sorted.keys;
    Global<const int> positions = sorted.positions;
    Global<Key> carry_keys = unsorted_keys + 3 * key_count;
    auto carries = workspace<T>(arguments, carry_count * layout.columns.count, carries_offset);
    int length = sort.length;
    // Returns the carries, which are the next level's values, or null after the last level.
    const auto sum_level = [&](auto kernel, auto values) -> Global<const T> {
      const std::int64_t tile_count = divide_up(length, tile_length);
      const std::int64_t thread_count = line_count * tile_count * layout.columns.count;
      const Global<T> level_carries = tile_count > 1 ? carries : Global<T>();
      launch_programmatic(arguments, kernel,
                          {divide_up(thread_count, block_threads), block_threads}, layout, length,
                          Divisor(tile_count), keys, positions, values, output<T>(arguments, 0),
                          carry_keys, level_carries);
      if (tile_count == 1) return level_carries;
      keys = carry_keys;
      positions = {};
      carry_keys += line_count * tile_count;
      carries += thread_count;
      length = static_cast<int>(tile_count);
      return level_carries;
    };
    Global<const T> values = sum_level(sum_sorted_runs<T, Stored>, input<Stored>(arguments, 0));
    while (values) values = sum_level(sum_sorted_runs<T, T>, values);
  };
  return {run, words_offset + word_count * sizeof(Key)};
}

/// The length of a line and the limit are at most max_sort_length.
template <class T, class Stored>
Routine prepare_sorted(const IndexOperands& operands) {
  const auto make_walk = [&](bool broadcast) {
    return operands.make_walk([&](int axis) {
      return axis != operands.axis && (operands.strides[axis][Index] == 0) == broadcast;
    });
  };
  SortedLayout layout{.lines = make_walk(false),
                      .columns = make_walk(true),
                      .strides = operands.strides[operands.axis],
                      .limit = operands.limit,
                      .limit_stride = operands.limit_stride};
  layout.column_count = Divisor(layout.columns.count);
  const auto length = static_cast<int>(operands.shape[operands.axis]);
  const SortProblem sort{
      .row_count = layout.lines.count,
      .length = length,
      .output_length = length,
      .key_bits = static_cast<int>(std::bit_width(static_cast<Key>(operands.limit) | 1))};
  return make_routine<T, Stored>(layout, sort);
}

}  // namespace sorted_scatter
}  // namespace spool::gpu::inline SPOOL_TARGET
