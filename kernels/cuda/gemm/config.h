#pragma once

// Which kernel, tile and split of k a GEMM gets. The choice depends on its sizes and the card
// alone, so results repeat.

#include <cstdint>
#include <vector>

#include "spool/gpu/runtime.h"
#include "spool/product_mode.h"

namespace spool::gpu::inline SPOOL_TARGET {

enum class GemmMethod : std::uint8_t { Direct, Tiled, Latency, Throughput, Warpgroup };

struct GemmSizes {
  std::int64_t batch, m, n, k;
  std::int64_t max_split_count = INT64_MAX;  ///< Only the latency kernel's limit on k overrides it.
};

struct GemmConfig {
  GemmMethod method;
  int tile_m, tile_n;
  int warp_count;
  std::int64_t k_per_split;
};

/// The tiles and splits of one method that are worth considering.
std::vector<GemmConfig> list_gemm_configs(const GemmSizes& sizes, GemmMethod method,
                                          const runtime::Properties& device);

/// A model of the time, in microseconds. It only ranks configurations.
double estimate_gemm_time(const GemmSizes& sizes, const GemmConfig& config, Precision precision,
                          const runtime::Properties& device);

/// The configuration of these methods that has the least estimated time.
GemmConfig choose_gemm_config(const GemmSizes& sizes, const std::vector<GemmMethod>& methods,
                              Precision precision, const runtime::Properties& device);

}  // namespace spool::gpu::inline SPOOL_TARGET
