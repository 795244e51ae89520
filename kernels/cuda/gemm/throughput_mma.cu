// The throughput GEMM on mma.sync, for every supported GPU.

#include "cuda/gemm/throughput_kernel.cuh"

namespace spool::gpu::inline SPOOL_TARGET {

template <Precision precision, int tile_n>
class WarpAccumulator {
 public:
  static constexpr bool is_available = true;

  __device__ void multiply(const RowFragments<precision> (&a)[2], Shared<std::byte> b, bool sync) {
    constexpr int word_count = Words<precision>::count;
    const int lane = get_lane_index();
#pragma unroll
    for (int first = 0; first < tile_n / 8; first += 2) {
      multiply_fragments<2>(reinterpret_cast<float(&)[2][4]>(sums[first]), a, [&](int half) {
        ColumnFragments<precision, 2> columns = {};
        // One ldmatrix gets an mma's two chunks for two groups of rows.
#pragma unroll
        for (int step = 0; step < columns.mma_count; ++step) {
          const int chunk = half * word_count + 2 * step + lane / 8 % 2;
          const Shared<std::byte> row = b + 8 * first * swizzled_row_bytes +
                                        get_swizzled_offset(lane / 16 * 8 + lane % 8, chunk);
          load_groups(columns.high[step], row);
          if constexpr (Words<precision>::is_split) {
            load_groups(columns.low[step], row + tile_n * swizzled_row_bytes);
          }
        }
        return columns;
      });
    }
    sync_block_if(sync);
  }

  float sums[tile_n / 8][4] = {};

 private:
  __device__ static void load_groups(std::uint32_t (&groups)[2][2], Shared<std::byte> row) {
    std::uint32_t words[4];
    load_matrices(words, row);
#pragma unroll
    for (int index = 0; index < 4; ++index) groups[index / 2][index % 2] = words[index];
  }
};

TensorCoreKernel get_throughput_kernel(Precision precision, int tile_n, bool vector_a,
                                       bool vector_b) {
  return select_throughput_kernel<WarpAccumulator>(precision, tile_n, vector_a, vector_b);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
