// The GEMM for small problems, whose time is the latency of their loads. A block's warps share one
// small tile and split k. Fragments come straight from global memory, so the main loop has no
// barrier, and most problems have all their loads in flight at once.

#include "cuda/gemm/output_tile.cuh"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

template <Precision precision, int tile_m, int tile_n>
__global__ void __launch_bounds__(get_max_latency_warps(tile_m) * warp_size)
    latency_gemm(SPOOL_CONSTANT(TensorCoreCall) call) {
  using Tile = OutputTile<float, std::int32_t, precision, tile_m, tile_n>;
  using Depth = DepthCoordinates<std::int32_t>;
  constexpr int a_count = tile_m / 8;
  constexpr int b_count = tile_n / 8;
  Tile tile(call);
  const int warp_count = get_warp_count();
  const int k_count = (tile.end_k - tile.first_k + latency_k_step - 1) & -latency_k_step;

  // All divisions happen here, while the kernel's predecessors are still running.
  const auto lines = cast<Coordinate<std::int32_t>>(Tile::get_part(warp_count));
  const auto depths = cast<Depth>(lines + Tile::line_count);
  tile.publish_lines(lines);
#pragma unroll 1
  for (int k = get_thread_index(); k < k_count; k += warp_count * warp_size) {
    depths[k] = tile.locate_depth(tile.first_k + k);
  }
  __syncthreads();
  typename Tile::Line a_lines[a_count], b_lines[b_count];
  const int group = get_lane_index() / 4;
#pragma unroll
  for (int i = 0; i < a_count; ++i) a_lines[i] = tile.make_a_line(lines[8 * i + group]);
#pragma unroll
  for (int j = 0; j < b_count; ++j) b_lines[j] = tile.make_b_line(lines[tile_m + 8 * j + group]);
  tile.begin_loads();

  float sums[tile_m / 16][b_count][4] = {};
  float row_sums[b_count] = {};
#pragma unroll 1
  for (int k = get_warp_index() * latency_k_step; k < k_count; k += warp_count * latency_k_step) {
    float a[a_count][4], b[b_count][4];
#pragma unroll
    for (int value = 0; value < 4; ++value) {
      const Depth depth = depths[k + 4 * value + get_lane_index() % 4];
#pragma unroll
      for (int i = 0; i < a_count; ++i)
        a[i][value] = a_lines[i].load(call.problem.a.bounds, depth.a);
#pragma unroll
      for (int j = 0; j < b_count; ++j)
        b[j][value] = b_lines[j].load(call.problem.b.bounds, depth.b);
    }
    ColumnFragments<precision, b_count> columns = {};
#pragma unroll
    for (int j = 0; j < b_count; ++j) {
      columns.set_group(j, {b[j], b_lines[j].reader});
      row_sums[j] += add_values(b[j], b_lines[j].reader);
    }
#pragma unroll
    for (int i = 0; i < a_count; i += 2) {
      RowFragments<precision> rows;
      rows.set_row(0, {a[i], a_lines[i].reader});
      rows.set_row(1, {a[i + 1], a_lines[i + 1].reader});
      multiply_fragments<1>(sums[i / 2], &rows, [&](int) { return columns; });
    }
  }

  bool has_nan = false;
#pragma unroll
  for (int i = 0; i < tile_m / 16; ++i) {
    has_nan |= Tile::write_fragments(get_warp_index(), 16 * i, sums[i]);
  }
  if (tile.needs_row_sums()) {
#pragma unroll
    for (int j = 0; j < b_count; ++j) {
      float sum = row_sums[j] + __shfl_xor_sync(~0U, row_sums[j], 1);
      sum += __shfl_xor_sync(~0U, sum, 2);
      if (get_lane_index() % 4 != 0) continue;
      Tile::get_part(get_warp_index())[(8 * j + group) * Tile::pitch + tile_m] = sum;
    }
  }
  tile.template store<tile_m * tile_n / 128 < 4 ? 1 : 4>(warp_count, has_nan);
}

template <Precision precision, int tile_m, int tile_n>
TensorCoreKernel describe_kernel() {
  using Tile = OutputTile<float, std::int32_t, precision, tile_m, tile_n>;
  return {latency_gemm<precision, tile_m, tile_n>, tile_m, tile_n,
          Tile::table_bytes + Tile::line_count * sizeof(Coordinate<std::int32_t>),
          Tile::part_bytes};
}

}  // namespace

TensorCoreKernel get_latency_kernel(Precision precision, int tile_m, int tile_n) {
  return dispatch_precision(precision, [&](auto constant) {
    constexpr Precision value = decltype(constant)::value;
    if (tile_m == 32) return describe_kernel<value, 32, 32>();
    return tile_n == 32 ? describe_kernel<value, 16, 32>() : describe_kernel<value, 16, 8>();
  });
}

}  // namespace spool::gpu::inline SPOOL_TARGET
