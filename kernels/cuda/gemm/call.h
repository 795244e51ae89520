#pragma once

// The parameters of the GEMM kernels, and the kernels that each file offers.

#include <cstddef>
#include <cstdint>

#include "cuda/gemm/problem.h"
#include "spool/gpu/target.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// T is the type of the sums. The addend and the gate have the strides of c.
template <class T, class Index>
struct GemmCall {
  GemmProblem<Index> problem;

  /// A block's index is its tile along m and n, then its batch, then its split of k.
  FastDivmod inner_tiles, outer_tiles, batches;
  int split_count = 1;
  Index k_per_split = 0;
  Index split_stride = 0;  ///< In c and the row sums, while they are partial sums.
  bool n_is_inner = false;

  bool bias_along_m = false;  ///< Only in a matmul, whose batch shares the bias.
  bool relu = false;
  std::uint8_t narrow = 0;
  Global<const std::byte> a, b, addend, gate;
  Global<const T> bias;
  Global<std::byte> c;
  Global<T> row_sums;
};

// The simulator's pointers are larger.
static_assert(device_type == DeviceType::Sim || sizeof(GemmCall<double, std::int64_t>) <= 1024);

using TensorCoreCall = GemmCall<float, std::int32_t>;

/// A kernel with its tile. A block needs `shared_bytes`, and `shared_bytes_per_warp` for each warp.
template <class T, class Index>
struct GemmKernel {
#ifdef SPOOL_SIMULATED
  void (*function)(const GemmCall<T, Index>&);
#else
  void (*function)(GemmCall<T, Index>);
#endif
  int tile_m, tile_n;
  std::size_t shared_bytes;
  std::size_t shared_bytes_per_warp = 0;
};

using TensorCoreKernel = GemmKernel<float, std::int32_t>;

/// The latency kernel takes a power of two of warps from 2, and a Coordinate pair of shared memory
/// for each k of its split. The kernel that adds splits takes 2 to 16 warps, and all others take 8.
constexpr int get_max_latency_warps(int tile_m) { return tile_m == 32 ? 8 : 16; }
inline constexpr int max_latency_k = 1024;
inline constexpr int latency_k_step = 16;
inline constexpr int throughput_k_step = 32;

/// `tile_m` by `tile_n` is 16 by 8, 16 by 32 or 32 by 32.
TensorCoreKernel get_latency_kernel(Precision precision, int tile_m, int tile_n);

/// `tile_n` is 32, 64 or 128. It may use 16-byte loads for each factor whose flag is set.
TensorCoreKernel get_throughput_kernel(Precision precision, int tile_n, bool vector_a,
                                       bool vector_b);

/// The same on wgmma, which only machine code for sm_90a has.
TensorCoreKernel get_warpgroup_kernel(Precision precision, int tile_n, bool vector_a,
                                      bool vector_b);

/// These two use plain multiply-adds.
TensorCoreKernel get_direct_kernel();
template <class T, class Index>
GemmKernel<T, Index> get_tiled_kernel();

/// Adds the partial sums in `a`, and applies the epilogue.
template <class T, class Index>
GemmKernel<T, Index> get_split_sum_kernel(Precision precision);

}  // namespace spool::gpu::inline SPOOL_TARGET
