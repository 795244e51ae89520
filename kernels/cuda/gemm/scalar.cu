// The GEMM kernels that use no tensor cores, and the one that adds the splits of k.

#include <algorithm>

#include "cuda/gemm/output_tile.cuh"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

constexpr int small_m = 32;
constexpr int small_n = 8;

template <class T, class Index, Precision precision>
using SmallTile = OutputTile<T, Index, precision, small_m, small_n>;

/// A thread for each element.
__global__ void direct_gemm(SPOOL_CONSTANT(TensorCoreCall) call) {
  using Tile = SmallTile<float, std::int32_t, Precision::Float32>;
  Tile tile(call);
  tile.begin_loads();
  const int m = get_lane_index();
  const int n = get_warp_index();
  Tile::get_part(0)[n * Tile::pitch + m] = tile.compute_element(m, n);
  tile.store<1>(1, false);
}

/// Each warp adds every nth split, and then the block adds its warps: the same order on every run.
template <class T, class Index, Precision precision>
__global__ void __launch_bounds__(512) sum_gemm_splits(SPOOL_CONSTANT(GemmCall<T, Index>) call) {
  using Tile = SmallTile<T, Index, precision>;
  const GemmProblem<Index>& problem = call.problem;
  Tile tile(call);
  tile.begin_loads();
  const Index pitch = problem.m.count + 1;
  const Index split_stride = problem.batch_count * problem.n.count * pitch;
  const Global<const T> partials =
      cast<const T>(call.a) + (tile.batch * problem.n.count + tile.first_n) * pitch;
  const int lane = get_lane_index();
  const auto has_row = [&](int n) { return tile.first_n + n < problem.n.count; };
  const bool has_column = tile.first_m + lane < problem.m.count;
  const bool has_row_sum = tile.needs_row_sums() && lane < small_n && has_row(lane);

  T sums[small_n] = {};
  T row_sum = 0;
#pragma unroll 4
  for (int split = get_warp_index(); split < call.split_count; split += get_warp_count()) {
    const Global<const T> part = partials + split * split_stride;
#pragma unroll
    for (int n = 0; n < small_n; ++n) {
      sums[n] += has_column && has_row(n) ? part[n * pitch + tile.first_m + lane] : T(0);
    }
    row_sum += has_row_sum ? part[lane * pitch + problem.m.count] : T(0);
  }
  const Shared<T> part = Tile::get_part(get_warp_index());
#pragma unroll
  for (int n = 0; n < small_n; ++n) part[n * Tile::pitch + lane] = sums[n];
  if (lane < small_n) part[lane * Tile::pitch + small_m] = row_sum;
  tile.template store<1>(get_warp_count(), false);
}

constexpr int tiled_m = 128;
constexpr int tiled_n = 64;
constexpr int tiled_k = 16;

/// Copies `line_count` lines by `tiled_k` to shared[k][line], with neighbouring threads reading
/// neighbours in memory. `load(line, k)` reads one element.
template <int line_count, class T, class Load>
__device__ __forceinline__ void copy_to_shared(Shared<T> shared, bool along_k, Load load) {
  constexpr int count = line_count * tiled_k / 256;
  const int thread = get_thread_index();
  const int line = along_k ? thread / 8 : thread % warp_size;
  const int k = along_k ? thread % 8 : thread / warp_size;
  T values[count];
#pragma unroll
  for (int index = 0; index < count; ++index) {
    values[index] = load(line + index / 2 * 32, k + index % 2 * 8);
  }
#pragma unroll
  for (int index = 0; index < count; ++index) {
    shared[(k + index % 2 * 8) * (line_count + 4) + line + index / 2 * 32] = values[index];
  }
}

template <int count, class T>
__device__ __forceinline__ void read_packs(T (&values)[count], Shared<T> first) {
#pragma unroll
  for (int index = 0; index < count; index += Pack<T>::lanes) {
    const Pack<T> pack = cast<Pack<T>>(first + index)[0];
#pragma unroll
    for (int lane = 0; lane < Pack<T>::lanes; ++lane) values[index + lane] = pack.values[lane];
  }
}

/// Both factors pass through shared memory, and each thread multiplies 4 by 8 elements.
template <class T, class Index>
__global__ void __launch_bounds__(256) tiled_gemm(SPOOL_CONSTANT(GemmCall<T, Index>) call) {
  using Tile = OutputTile<T, Index, Precision::Float32, tiled_m, tiled_n>;
  const GemmProblem<Index>& problem = call.problem;
  const Shared<T> a = shared_memory<T>();
  const Shared<T> b = a + tiled_k * (tiled_m + 4);
  const auto lines = cast<Coordinate<Index>>(b + tiled_k * (tiled_n + 4));
  const auto depths = cast<DepthCoordinates<Index>>(lines + Tile::line_count);
  const auto get_depth = [&](int k) -> DepthCoordinates<Index> { return depths[k]; };
  Tile tile(call);
  const int thread = get_thread_index();
  tile.publish_lines(lines);
  if (thread < tiled_k) depths[thread] = tile.locate_depth(tile.first_k + thread);
  tile.begin_loads();

  const int own_m = 4 * get_lane_index();
  const int own_n = 8 * get_warp_index();
  const bool has_work =
      tile.first_m + own_m < problem.m.count && tile.first_n + own_n < problem.n.count;
  T sums[8][4] = {};
  T row_sum = 0;
  __syncthreads();
#pragma unroll 1
  for (Index first_k = tile.first_k; first_k < tile.end_k; first_k += tiled_k) {
    copy_to_shared<tiled_m, T>(a, problem.a_along_k, [&](int line, int k) {
      return tile.make_a_line(lines[line]).load(problem.a.bounds, get_depth(k).a);
    });
    copy_to_shared<tiled_n, T>(b, problem.b_along_k, [&](int line, int k) {
      return tile.make_b_line(lines[tiled_m + line]).load(problem.b.bounds, get_depth(k).b);
    });
    __syncthreads();
    if (thread < tiled_k) depths[thread] = tile.locate_depth(first_k + tiled_k + thread);
#pragma unroll 4
    for (int k = 0; has_work && k < tiled_k; ++k) {
      T a_values[4], b_values[8];
      read_packs(a_values, a + (k * (tiled_m + 4) + own_m));
      read_packs(b_values, b + (k * (tiled_n + 4) + own_n));
#pragma unroll
      for (int index = 0; index < 32; ++index) {
        sums[index / 4][index % 4] += a_values[index % 4] * b_values[index / 4];
      }
    }
    if (tile.needs_row_sums() && thread < tiled_n) {
      T step_sum = 0;
      for (int k = 0; k < tiled_k; ++k) step_sum += b[k * (tiled_n + 4) + thread];
      row_sum += step_sum;
    }
    __syncthreads();
  }

  bool has_nan = false;
#pragma unroll
  for (int index = 0; has_work && index < 32; ++index) {
    Tile::get_part(0)[(own_n + index / 4) * Tile::pitch + own_m + index % 4] =
        sums[index / 4][index % 4];
    has_nan |= std::isnan(sums[index / 4][index % 4]);
  }
  if (thread < tiled_n) Tile::get_part(0)[thread * Tile::pitch + tiled_m] = row_sum;
  tile.template store<4>(1, has_nan);
}

template <class T, class Index, Precision precision>
GemmKernel<T, Index> describe_split_sum() {
  using Tile = SmallTile<T, Index, precision>;
  return {sum_gemm_splits<T, Index, precision>, small_m, small_n, Tile::table_bytes,
          Tile::part_bytes};
}

}  // namespace

TensorCoreKernel get_direct_kernel() {
  using Tile = SmallTile<float, std::int32_t, Precision::Float32>;
  return {direct_gemm, small_m, small_n, Tile::table_bytes + Tile::part_bytes};
}

template <class T, class Index>
GemmKernel<T, Index> get_tiled_kernel() {
  using Tile = OutputTile<T, Index, Precision::Float32, tiled_m, tiled_n>;
  // The main loop needs less shared memory than this.
  return {tiled_gemm<T, Index>, tiled_m, tiled_n, Tile::table_bytes + Tile::part_bytes};
}

template <class T, class Index>
GemmKernel<T, Index> get_split_sum_kernel([[maybe_unused]] Precision precision) {
  if constexpr (std::is_same_v<GemmCall<T, Index>, TensorCoreCall>) {
    using enum Precision;
    if (precision == BFloat16) return describe_split_sum<T, Index, BFloat16>();
    if (precision == Float16) return describe_split_sum<T, Index, Float16>();
  }
  return describe_split_sum<T, Index, Precision::Float32>();
}

template GemmKernel<float, std::int32_t> get_tiled_kernel();
template GemmKernel<float, std::int64_t> get_tiled_kernel();
template GemmKernel<double, std::int64_t> get_tiled_kernel();
template GemmKernel<float, std::int32_t> get_split_sum_kernel(Precision);
template GemmKernel<float, std::int64_t> get_split_sum_kernel(Precision);
template GemmKernel<double, std::int64_t> get_split_sum_kernel(Precision);

}  // namespace spool::gpu::inline SPOOL_TARGET
