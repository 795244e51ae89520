#pragma once

// Least-significant-digit radix sort. A row that fits one tile stays in shared memory for all
// passes. A longer row takes three launches per digit: count, scan, and scatter tile by tile.

#include "cuda/fast_divmod.h"
#include "cuda/scan.cuh"
#include "cuda/sort.h"
#include "cuda/walk.h"
#include "cuda/warp_collectives.cuh"
#include "spool/kernels/convert.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace radix_sort {

using scan::ScanProblem;

inline constexpr int digit_bits = 8;
inline constexpr int radix = 1 << digit_bits;
inline constexpr int keys_per_thread = radix / warp_size;  // Also a thread's share of the counters.
inline constexpr int max_threads = 512;
inline constexpr int tile_length = max_threads * keys_per_thread;
inline constexpr int max_counted_length =
    64;  // Comparing all pairs is faster up to this row length.

template <class Key, class Stored>
__device__ __forceinline__ Key encode_key(const SortProblem& problem, Key bits) {
  using Real = std::conditional_t<sizeof(Key) == 4, float, double>;
  if constexpr (sizeof(Stored) == 2) {
    const auto narrow = static_cast<std::uint16_t>(bits);
    return kernels::sort_key(problem.key_type == KeyType::Float16
                                 ? kernels::Half{narrow}.widen()
                                 : kernels::BFloat16{narrow}.widen(),
                             problem.direction);
  } else {
    if (problem.key_type == KeyType::Unsigned) return bits;
    return problem.key_type == KeyType::Floating
               ? kernels::sort_key(kernels::bits_as<Real>(bits), problem.direction)
               : kernels::sort_key(static_cast<std::make_signed_t<Key>>(bits), problem.direction);
  }
}

template <class Key>
__device__ __forceinline__ int get_digit(Key key, int bit) {
  return static_cast<int>(key >> bit) & (radix - 1);
}

template <class Key>
__device__ __forceinline__ void store_sorted(const SortProblem& problem,
                                             const SortOutput<Key>& output, std::int64_t row,
                                             int rank, Key key, int position) {
  if (rank >= problem.output_length) return;
  const std::int64_t offset = row * problem.output_length + rank;
  if (output.keys) output.keys[offset] = key;
  if (output.positions) output.positions[offset] = position;
  if (output.wide_positions) output.wide_positions[offset] = position;
}

/// A key's rank is the count of keys that precede it.
template <class Key, class Stored>
__global__ void sort_by_counting(SortProblem problem, Divisor length, Global<const Stored> keys,
                                 SortOutput<Key> output) {
  std::int64_t row = first_item();
  const int position = static_cast<int>(length.take_digit(row));
  wait_for_predecessors();
  if (row >= problem.row_count) return;
  const Global<const Stored> row_keys = keys + row * problem.length;
  const Key key = encode_key<Key, Stored>(problem, row_keys[position]);
  int rank = 0;
  for (int other = 0; other < problem.length; ++other) {
    const Key other_key = encode_key<Key, Stored>(problem, row_keys[other]);
    rank += other_key < key || (other_key == key && other < position) ? 1 : 0;
  }
  store_sorted(problem, output, row, rank, key, position);
}

/// One launch over all tiles, for the digits from `begin_bit` to `end_bit`.
struct RadixPass {
  SortProblem problem;
  FastDivmod tiles_per_row;
  int begin_bit, end_bit;
  int padding = 0;  // Graph replay compares parameters as bytes.
};

/// `counts` is [rows, radix, tiles].
template <class Key, class Stored>
__global__ void __launch_bounds__(radix)
    count_digits(RadixPass pass, Global<const Stored> keys, Global<std::int64_t> counts) {
  const Shared<int> histogram = shared_memory<int>();
  const int thread = static_cast<int>(threadIdx.x);
  int row = static_cast<int>(blockIdx.x);
  const int tile = pass.tiles_per_row.divmod(row);
  const int key_count = pass.problem.length - tile * tile_length;
  keys += std::int64_t{row} * pass.problem.length + tile * tile_length;
  histogram[thread] = 0;
  wait_for_predecessors();
  Key loaded[tile_length / radix];
#pragma unroll
  for (int i = 0; i < tile_length / radix; ++i) {
    loaded[i] = i * radix + thread < key_count ? keys[i * radix + thread] : 0;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < tile_length / radix; ++i) {
    const int digit = get_digit(encode_key<Key, Stored>(pass.problem, loaded[i]), pass.begin_bit);
    if (i * radix + thread < key_count) atomicAdd(histogram + digit, 1);
  }
  __syncthreads();
  counts[(std::int64_t{row} * radix + thread) * pass.tiles_per_row.get_divisor() + tile] =
      static_cast<int>(histogram[thread]);
}

/// A block's shared memory.
template <class Key>
struct TileStorage {
  static constexpr std::size_t get_bytes(int thread_count) {
    const int capacity = thread_count * keys_per_thread;
    return capacity * sizeof(Key) + (capacity + pad(capacity) + radix + warp_size) * sizeof(int);
  }

  /// Skips a word in every 32, which spreads counters of one warp over all banks.
  static constexpr int pad(int index) { return index + (index >> 5); }

  __device__ TileStorage() : keys(shared_memory<Key>()) {
    const int capacity = static_cast<int>(blockDim.x) * keys_per_thread;
    positions = cast<int>(keys + capacity);
    counters = positions + capacity;
    digit_offsets = counters + pad(capacity);
    warp_totals = digit_offsets + radix;
  }

  __device__ Shared<int> get_counter(int digit, int warp) const {
    return counters + pad(digit * static_cast<int>(blockDim.x / warp_size) + warp);
  }

  /// The exclusive prefix sum of `value` over the block's threads. It has one barrier.
  __device__ int scan_block(int value) const {
    const int inclusive = scan_warp(value);
    if (get_lane_index() == warp_size - 1) warp_totals[get_warp_index()] = inclusive;
    __syncthreads();
    int sum = inclusive - value;
    for (int warp = 0; warp < get_warp_index(); ++warp) sum += warp_totals[warp];
    return sum;
  }

  Shared<Key> keys;
  Shared<int> positions, counters, digit_offsets, warp_totals;
};

/// A warp owns consecutive elements of the tile, and its lanes interleave.
__device__ __forceinline__ int get_tile_index(int item) {
  return (get_warp_index() * keys_per_thread + item) * warp_size + get_lane_index();
}

/// Reorders the tile by one digit. Afterwards each counter holds the tile index of the first key
/// with its digit that came from its warp.
template <class Key>
__device__ __forceinline__ void sort_tile_by_digit(const TileStorage<Key>& storage, int bit,
                                                   Key (&keys)[keys_per_thread],
                                                   int (&positions)[keys_per_thread]) {
  const Shared<int> own_counters =
      storage.counters + storage.pad(static_cast<int>(threadIdx.x) * keys_per_thread);
#pragma unroll
  for (int i = 0; i < keys_per_thread; ++i) own_counters[i] = 0;
  __syncthreads();

  int ranks[keys_per_thread];
#pragma unroll
  for (int i = 0; i < keys_per_thread; ++i) {
    const int digit = get_digit(keys[i], bit);
    const Shared<int> counter = storage.get_counter(digit, get_warp_index());
    const unsigned peers = match_lanes<digit_bits>(digit);
    ranks[i] = counter[0] + count_set_bits(peers & get_lower_lanes());
    __syncwarp();
    if (peers >> get_lane_index() == 1) counter[0] = ranks[i] + 1;
    __syncwarp();
  }
  __syncthreads();

  int prefixes[keys_per_thread];
  int total = 0;
#pragma unroll
  for (int i = 0; i < keys_per_thread; ++i) {
    prefixes[i] = total;
    total += own_counters[i];
  }
  const int base = storage.scan_block(total);
#pragma unroll
  for (int i = 0; i < keys_per_thread; ++i) own_counters[i] = base + prefixes[i];
  __syncthreads();

#pragma unroll
  for (int i = 0; i < keys_per_thread; ++i) {
    const int rank = ranks[i] + storage.get_counter(get_digit(keys[i], bit), get_warp_index())[0];
    storage.keys[rank] = keys[i];
    storage.positions[rank] = positions[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < keys_per_thread; ++i) {
    keys[i] = storage.keys[get_tile_index(i)];
    positions[i] = storage.positions[get_tile_index(i)];
  }
}

/// Null `input_positions` stand for 0, 1, 2... `scanned_counts` are count_digits' results summed
/// along the tiles, or null if a row has one tile.
template <class Key, class Stored>
__global__ void __launch_bounds__(max_threads, 2)
    sort_tiles(RadixPass pass, Global<const Stored> input_keys, Global<const int> input_positions,
               Global<const std::int64_t> scanned_counts, SortOutput<Key> output) {
  const TileStorage<Key> storage;
  const SortProblem& problem = pass.problem;
  int row = static_cast<int>(blockIdx.x);
  const int tile = pass.tiles_per_row.divmod(row);
  const std::int64_t row_offset = std::int64_t{row} * problem.length;
  wait_for_predecessors();

  // Padding has the greatest key and comes last, so a stable sort leaves it at the tile's end.
  Key keys[keys_per_thread];
  int positions[keys_per_thread];
#pragma unroll
  for (int i = 0; i < keys_per_thread; ++i) {
    const int index = tile * tile_length + get_tile_index(i);
    const bool is_valid = index < problem.length;
    keys[i] = is_valid ? input_keys[row_offset + index] : 0;
    positions[i] = is_valid && input_positions ? input_positions[row_offset + index] : index;
  }
  const int key_count = problem.length - tile * tile_length;
#pragma unroll
  for (int i = 0; i < keys_per_thread; ++i) {
    keys[i] = get_tile_index(i) < key_count ? encode_key<Key, Stored>(problem, keys[i]) : ~Key{0};
  }
#pragma unroll 1
  for (int bit = pass.begin_bit; bit < pass.end_bit; bit += digit_bits) {
    sort_tile_by_digit(storage, bit, keys, positions);
  }

  if (scanned_counts) {
    const int digit = static_cast<int>(threadIdx.x);
    const int tile_count = pass.tiles_per_row.get_divisor();
    const auto counts = scanned_counts + (std::int64_t{row} * radix + digit) * tile_count;
    const auto in_row = static_cast<int>(digit < radix ? counts[tile_count - 1] : 0);
    const auto in_earlier_tiles =
        static_cast<int>(digit < radix && tile > 0 ? counts[tile - 1] : 0);
    const int first_rank = storage.scan_block(in_row) + in_earlier_tiles;
    if (digit < radix) storage.digit_offsets[digit] = first_rank - storage.get_counter(digit, 0)[0];
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < keys_per_thread; ++i) {
    int rank = get_tile_index(i);
    if (rank >= key_count) break;
    if (scanned_counts) rank += storage.digit_offsets[get_digit(keys[i], pass.begin_bit)];
    store_sorted(problem, output, row, rank, keys[i], positions[i]);
  }
}

inline ScanProblem get_counts_problem(const SortProblem& problem) {
  return {problem.row_count * radix, divide_up(problem.length, tile_length), 1};
}

/// The workspace holds the counts, two buffers of keys, two of positions, and the scan's own.
template <class Key, class Stored>
void launch_radix_passes(const Arguments& arguments, const SortProblem& problem,
                         Global<const Stored> stored_keys, const SortOutput<Key>& output) {
  const ScanProblem counts_problem = get_counts_problem(problem);
  const std::int64_t counter_count = counts_problem.outer * counts_problem.length;
  const std::int64_t key_count = problem.row_count * problem.length;
  const std::size_t keys_offset = counter_count * sizeof(std::int64_t);
  const std::size_t positions_offset = keys_offset + 2 * key_count * sizeof(Key);
  const std::size_t scan_offset = positions_offset + 2 * key_count * sizeof(int);
  const auto counts = workspace<std::int64_t>(arguments, counter_count);
  const auto key_buffers = workspace<Key>(arguments, 2 * key_count, keys_offset);
  const auto position_buffers = workspace<int>(arguments, 2 * key_count, positions_offset);

  const std::int64_t tile_count = problem.row_count * counts_problem.length;
  const Grid grid{tile_count, max_threads, TileStorage<Key>::get_bytes(max_threads)};
  RadixPass pass{problem, FastDivmod(counts_problem.length), 0, digit_bits};
  Global<const Key> keys = {};
  Global<const int> positions = {};
  for (; pass.begin_bit < problem.key_bits; pass.begin_bit = pass.end_bit) {
    pass.end_bit = pass.begin_bit + digit_bits;
    const bool is_last = pass.end_bit >= problem.key_bits;
    const std::int64_t buffer_offset = pass.begin_bit / digit_bits % 2 * key_count;
    const SortOutput<Key> buffer{key_buffers + buffer_offset, position_buffers + buffer_offset, {}};
    pass.problem.output_length = is_last ? problem.output_length : problem.length;
    const auto launch_pass = [&]<class Input>(Input, auto input) {
      launch_programmatic(arguments, count_digits<Key, Input>,
                          {tile_count, radix, radix * sizeof(int)}, pass, input, counts);
      scan::launch_scan<std::int64_t>(arguments, counts_problem, counts, counts, scan_offset);
      launch_programmatic(arguments, sort_tiles<Key, Input>, grid, pass, input, positions, counts,
                          is_last ? output : buffer);
    };
    pass.begin_bit == 0 ? launch_pass(Stored{}, stored_keys) : launch_pass(Key{}, keys);
    keys = buffer.keys;
    positions = buffer.positions;
    pass.problem.key_type = KeyType::Unsigned;
  }
}

}  // namespace radix_sort
}  // namespace spool::gpu::inline SPOOL_TARGET
