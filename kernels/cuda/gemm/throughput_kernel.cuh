#pragma once

// The GEMM for large problems. A block of two warpgroups computes 128 rows by `tile_n`.
// docs/kernels.md walks through it.
//
// Accumulator<precision, tile_n> holds a warp's `sums`. Its multiply(a, b, sync) adds one stage's
// product, and joins a barrier if `sync` is set, once the tensor cores have been given that stage.

#include <algorithm>

#include "cuda/gemm/throughput_loaders.cuh"
#include "cuda/gemm/wgmma.cuh"

namespace spool::gpu::inline SPOOL_TARGET {

inline constexpr int throughput_tile_m = 128;

template <Precision precision>
__device__ __forceinline__ void pin_fragments(RowFragments<precision> (&fragments)[2]) {
#pragma unroll
  for (RowFragments<precision>& half : fragments) {
    pin_registers(half.high);
    if constexpr (Words<precision>::is_split) pin_registers(half.low);
  }
}

inline constexpr int stage_buffer_count = 3;  // Stages of `b` in shared memory.
inline constexpr int depth_table_count = 4;   // Stages whose depths are located.

template <template <Precision, int> class Accumulator, Precision precision, int tile_n,
          bool vector_a, bool vector_b>
__device__ __forceinline__ void compute_tile(const TensorCoreCall& call) {
  constexpr int tile_m = throughput_tile_m;
  using Tile = OutputTile<float, std::int32_t, precision, tile_m, tile_n>;
  using LoaderB = SharedLoader<precision, tile_n, vector_a, vector_b>;
  const GemmProblem<std::int32_t>& problem = call.problem;
  const auto get_buffer = [](int buffer) {
    return shared_memory<std::byte>() + buffer * LoaderB::stage_bytes;
  };
  const auto get_a_depths = [&](int stage) {
    return cast<Coordinate32>(get_buffer(stage_buffer_count)) +
           (stage & (depth_table_count - 1)) * 64;
  };
  const auto get_b_depths = [&](int stage) { return get_a_depths(stage) + throughput_k_step; };
  Tile tile(call);
  const auto locate_stage = [&](int stage) {
    const auto depth =
        tile.locate_depth(tile.first_k + stage * throughput_k_step + get_lane_index());
    get_a_depths(stage)[get_lane_index()] = depth.a;
    get_b_depths(stage)[get_lane_index()] = depth.b;
  };

  const auto lines = cast<Coordinate32>(get_buffer(2));
  tile.publish_lines(lines);
  if (get_warp_index() < 3) locate_stage(get_warp_index());
  __syncthreads();
  FragmentLoader<precision, vector_a> a(tile, lines);
  LoaderB b(tile, lines + tile_m, problem.b_along_k);
  tile.begin_loads();

  RowFragments<precision> fragments[2];
  b.load(problem.b.bounds, get_b_depths(0));
  a.load(problem.a.bounds, get_a_depths(0));
  int next_buffer = 0;
  int next_stage = 0;
  const auto advance_b = [&] {
    b.store(get_buffer(next_buffer));
    fence_shared_stores();
    b.load(problem.b.bounds, get_b_depths(++next_stage));
    next_buffer = next_buffer + 1 < stage_buffer_count ? next_buffer + 1 : 0;
  };
  // Converting `a` before the fence frees its registers for the next loads.
  const auto advance_both = [&](int stage) {
    a.convert(fragments);
    pin_fragments(fragments);
    advance_b();
    a.load(problem.a.bounds, get_a_depths(stage + 1));
  };
  advance_both(0);
  __syncthreads();

  // The second warpgroup reaches each barrier just after its products, and the first just before
  // them. So they are half a stage apart, and one multiplies while the other loads and converts.
  const int warp = __shfl_sync(~0U, get_warp_index(), 0);  // So that branches on it are uniform.
  const bool is_second = warp >= 4;
  if (is_second) advance_b();
  Accumulator<precision, tile_n> accumulator;
  const int last_stage = (tile.end_k - tile.first_k - 1) / throughput_k_step;
#pragma unroll 1
  for (int stage = 0, buffer = 0;; ++stage) {
    accumulator.multiply(fragments, get_buffer(buffer), is_second && stage < last_stage);
    if (stage == last_stage) break;
    buffer = buffer + 1 < stage_buffer_count ? buffer + 1 : 0;
    advance_both(stage + 1);
    if (warp == stage % 4) locate_stage(stage + 3);
    sync_block_if(!is_second);
  }
  __syncthreads();

  const bool has_nan = Tile::write_fragments(0, 16 * get_warp_index(), accumulator.sums);
  if (tile.needs_row_sums()) {
    const Shared<float> terms = Tile::get_part(1);
    b.write_row_sums(terms);
    __syncthreads();
    if (const int n = get_thread_index(); n < tile_n) {
      float sum = 0;
#pragma unroll
      for (int quad = 0; quad < 8; ++quad) sum += terms[quad * tile_n + n];
      Tile::get_part(0)[n * Tile::pitch + tile_m] = sum;
    }
  }
  tile.template store<8>(1, has_nan);
}

// Where the kernel is empty, its bound tells the host so, and makes a launch fail.
template <template <Precision, int> class Accumulator, Precision precision, int tile_n,
          bool vector_a, bool vector_b>
__global__ void __launch_bounds__(Accumulator<precision, tile_n>::is_available ? 256 : 32,
                                  tile_n == 32 ? 2 : 1)
    throughput_gemm([[maybe_unused]] SPOOL_CONSTANT(TensorCoreCall) call) {
  if constexpr (Accumulator<precision, tile_n>::is_available) {
    compute_tile<Accumulator, precision, tile_n, vector_a, vector_b>(call);
  }
}

template <template <Precision, int> class Accumulator, Precision precision, int tile_n,
          bool vector_a = false, bool vector_b = false>
TensorCoreKernel describe_throughput_kernel() {
  constexpr int tile_m = throughput_tile_m;
  using Tile = OutputTile<float, std::int32_t, precision, tile_m, tile_n>;
  constexpr std::size_t pipeline_bytes =
      stage_buffer_count * SharedLoader<precision, tile_n, vector_a, vector_b>::stage_bytes +
      depth_table_count * throughput_k_step * sizeof(DepthCoordinates<std::int32_t>);
  constexpr std::size_t epilogue_bytes =
      Tile::table_bytes + Tile::part_bytes + 8 * tile_n * sizeof(float);
  return {throughput_gemm<Accumulator, precision, tile_n, vector_a, vector_b>, tile_m, tile_n,
          std::max(pipeline_bytes, epilogue_bytes)};
}

template <template <Precision, int> class Accumulator>
TensorCoreKernel select_throughput_kernel(Precision precision, int tile_n, bool vector_a,
                                          bool vector_b) {
  using enum Precision;
  // Each variant costs build time, and the largest products of other precisions go to the vendor.
  if (precision == Float32 && tile_n == 128) {
    if (vector_a && vector_b)
      return describe_throughput_kernel<Accumulator, Float32, 128, true, true>();
    if (vector_a) return describe_throughput_kernel<Accumulator, Float32, 128, true, false>();
    if (vector_b) return describe_throughput_kernel<Accumulator, Float32, 128, false, true>();
  }
  return dispatch_precision(precision, [&](auto constant) {
    constexpr Precision value = decltype(constant)::value;
    if (tile_n == 128) return describe_throughput_kernel<Accumulator, value, 128>();
    return tile_n == 64 ? describe_throughput_kernel<Accumulator, value, 64>()
                        : describe_throughput_kernel<Accumulator, value, 32>();
  });
}

}  // namespace spool::gpu::inline SPOOL_TARGET
