// The throughput GEMM on Hopper's wgmma. Its kernels are empty on other architectures.

#include "cuda/gemm/throughput_kernel.cuh"

namespace spool::gpu::inline SPOOL_TARGET {

template <Precision precision, int tile_n>
class WarpgroupAccumulator {
 public:
  static constexpr bool is_available = has_warpgroup_mma;

  __device__ void multiply(const RowFragments<precision> (&a)[2], Shared<std::byte> b, bool sync) {
    constexpr bool is_split = Words<precision>::is_split;
    constexpr MmaInput input = mma_input<precision>;
    constexpr int per_half = Words<precision>::mma_count;
    const std::uint64_t b_high = make_matrix_descriptor(shared_address(b));
    // Tensor cores truncate as they add, so for Float32 each stage starts from zero, with the
    // small terms, and the long sum stays outside them.
    auto& target = is_split ? stage_sums_ : sums;
    pin_registers(target);
    begin_warpgroup_mma();
    if constexpr (is_split) {
      const std::uint64_t b_low = b_high + tile_n * swizzled_row_bytes / 16;
#pragma unroll
      for (int step = 0; step < 2 * per_half; ++step) {
        const RowFragments<precision>& half = a[step / per_half];
        start_warpgroup_mma<input>(target, half.low[step % per_half], b_high + 2 * step, step > 0);
        start_warpgroup_mma<input>(target, half.high[step % per_half], b_low + 2 * step, true);
      }
    }
#pragma unroll
    for (int step = 0; step < 2 * per_half; ++step) {
      start_warpgroup_mma<input>(target, a[step / per_half].high[step % per_half],
                                 b_high + 2 * step, true);
    }
    commit_warpgroup_mma();
    sync_block_if(sync);
    wait_for_warpgroup_mma();
    pin_registers(target);
    if constexpr (is_split) {
#pragma unroll
      for (int index = 0; index < tile_n / 2; ++index) {
        sums[index / 4][index % 4] += stage_sums_[index / 4][index % 4];
      }
    }
  }

  float sums[tile_n / 8][4] = {};

 private:
  float stage_sums_[tile_n / 8][4] = {};
};

TensorCoreKernel get_warpgroup_kernel(Precision precision, int tile_n, bool vector_a,
                                      bool vector_b) {
  return select_throughput_kernel<WarpgroupAccumulator>(precision, tile_n, vector_a, vector_b);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
