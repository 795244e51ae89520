#pragma once

// Reduce-then-scan: if there are too few lines to fill the GPU, each is cut into chunks, the
// chunks' totals are scanned recursively, and each chunk is scanned from its predecessors' total.

#include "cuda/walk.h"
#include "cuda/warp_collectives.cuh"
#include "src/element_types.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace scan {

using kernels::SumType;

template <class Stored>
using Total = kernels::Total<kernels::ComputeType<Stored>>;

inline constexpr int block_threads = 128;
inline constexpr int min_resident_blocks = 6;  // Left to itself, ptxas spills to fit a seventh.
inline constexpr int batch_size = 8;           // Loads that a thread has in flight.

/// A contiguous array [outer, length, inner], summed along its middle axis.
struct ScanProblem {
  std::int64_t outer, length, inner;
  bool reversed = false;
};

/// Chunks are numbered as [outer, chunks_per_line, inner].
struct Chunking {
  explicit Chunking(const ScanProblem& problem)
      : length(problem.length),
        inner(problem.inner),
        lane_count(problem.inner == 1 && problem.length > 2 * batch_size ? warp_size : 1),
        reversed(problem.reversed) {
    constexpr std::int64_t saturating_threads = 1 << 16;
    const std::int64_t line_count = problem.outer * problem.inner;
    chunk_length = line_count * lane_count >= saturating_threads ? length : 64 * lane_count;
    chunks_per_line = Divisor(divide_up(length, chunk_length));
    chunk_count = line_count * chunks_per_line.value();
  }

  bool is_split() const { return chunks_per_line.value() > 1; }
  ScanProblem get_totals_problem() const {
    return {chunk_count / chunks_per_line.value() / inner.value(), chunks_per_line.value(),
            inner.value()};
  }

  std::int64_t length, chunk_length = 0, chunk_count = 0;
  Divisor inner, chunks_per_line;
  int lane_count;  // Threads per chunk: a warp for contiguous lines, so that accesses coalesce.
  int reversed;
};

/// With null `sums` it writes each chunk's total to `totals`. Otherwise it scans each chunk, and
/// `totals` holds the prefix sums of those totals.
template <class T, int lane_count>
__global__ void __launch_bounds__(block_threads, min_resident_blocks)
    scan_chunks(Chunking chunking, Global<const T> x, Global<SumType<T>> sums,
                Global<Total<T>> totals) {
  const std::int64_t chunk = first_item() / lane_count;
  const int lane = static_cast<int>(threadIdx.x % lane_count);
  const std::int64_t inner = chunking.inner.value();
  std::int64_t outer = chunk;
  const std::int64_t column = chunking.inner.take_digit(outer);
  const std::int64_t begin = chunking.chunks_per_line.take_digit(outer) * chunking.chunk_length;
  const std::int64_t position = begin + lane;
  const std::int64_t step = (chunking.reversed ? -inner : inner) * lane_count;
  std::int64_t offset =
      (outer * chunking.length + (chunking.reversed ? chunking.length - 1 - position : position)) *
          inner +
      column;
  wait_for_predecessors();
  if (chunk >= chunking.chunk_count) return;

  Total<T> total = 0;
  if (sums && begin > 0) total = totals[chunk - inner];
  for (std::int64_t remaining = std::min(chunking.chunk_length, chunking.length - begin);
       remaining > 0; remaining -= batch_size * lane_count, offset += batch_size * step) {
    const int count = static_cast<int>(std::min<std::int64_t>(remaining, batch_size * lane_count));
    T values[batch_size];
#pragma unroll
    for (int i = 0; i < batch_size; ++i) {
      values[i] = i * lane_count + lane < count ? x[offset + i * step] : T{};
    }
    if (!sums) {
#pragma unroll
      for (const T value : values) total += kernels::convert<Total<T>>(value);
      continue;
    }
#pragma unroll
    for (int i = 0; i < batch_size; ++i) {
      Total<T> sum = kernels::convert<Total<T>>(values[i]);
      if constexpr (lane_count > 1) sum = scan_warp(sum);
      if (i * lane_count + lane < count)
        sums[offset + i * step] = kernels::convert<SumType<T>>(total + sum);
      if constexpr (lane_count > 1) sum = __shfl_sync(whole_warp, sum, warp_size - 1);
      total += sum;
    }
  }
  if (sums) return;
  total = sum_lanes(total, lane_count);
  if (lane == 0) totals[chunk] = total;
}

inline std::size_t get_scan_workspace_bytes(const ScanProblem& problem) {
  const Chunking chunking(problem);
  if (!chunking.is_split()) return 0;
  return chunking.chunk_count * sizeof(double) +
         get_scan_workspace_bytes(chunking.get_totals_problem());
}

/// Inclusive prefix sums. `sums` may be `x`.
template <class T>
void launch_scan(const Arguments& arguments, const ScanProblem& problem, Global<const T> x,
                 Global<SumType<T>> sums, std::size_t workspace_offset) {
  const Chunking chunking(problem);
  const auto kernel = chunking.lane_count == 1 ? scan_chunks<T, 1> : scan_chunks<T, warp_size>;
  const Grid grid{divide_up(chunking.chunk_count * chunking.lane_count, block_threads),
                  block_threads};
  const std::int64_t total_count = chunking.is_split() ? chunking.chunk_count : 0;
  const auto totals = workspace<Total<T>>(arguments, total_count, workspace_offset);
  if (chunking.is_split()) {
    launch_programmatic(arguments, kernel, grid, chunking, x, Global<SumType<T>>(), totals);
    launch_scan<Total<T>>(arguments, chunking.get_totals_problem(), totals, totals,
                          workspace_offset + total_count * sizeof(Total<T>));
  }
  launch_programmatic(arguments, kernel, grid, chunking, x, sums, totals);
}

}  // namespace scan
}  // namespace spool::gpu::inline SPOOL_TARGET
