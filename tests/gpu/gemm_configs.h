#pragma once

#include "spool/launch.h"

namespace spool::test {

/// A matmul with a chosen configuration. gemm_configs.cu implements it for each type of GPU.
/// Operands: those of kernels::matmul_kernel, and optionally the row sums as a second output.
extern Kernel configured_matmul_kernel;

struct ConfiguredMatmul {
  std::int64_t relu;
  std::int64_t method, tile_m, tile_n, warp_count, k_per_split;
};

}  // namespace spool::test
