#include "cuda/gemm/config.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cuda/gemm/call.h"
#include "cuda/walk.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

std::int64_t count_tiles(const GemmSizes& sizes, int tile_m, int tile_n) {
  return sizes.batch * divide_up(sizes.m, tile_m) * divide_up(sizes.n, tile_n);
}

double divide_up_real(std::int64_t count, std::int64_t unit) {
  return static_cast<double>(divide_up(count, unit));
}

}  // namespace

std::vector<GemmConfig> list_gemm_configs(const GemmSizes& sizes, GemmMethod method,
                                          const runtime::Properties& device) {
  std::vector<GemmConfig> configs;
  const auto add_splits = [&](int tile_m, int tile_n, int warp_count, int k_step,
                              std::int64_t max_k) {
    std::int64_t previous = 0;
    for (const int half_waves : {0, 1, 2, 4, 8}) {
      const std::int64_t block_count = half_waves * device.multiprocessors / 2;
      const std::int64_t split_count = std::max(
          std::min(block_count / count_tiles(sizes, tile_m, tile_n), sizes.max_split_count),
          divide_up(sizes.k, max_k));
      const std::int64_t k_per_split = divide_up(sizes.k, split_count * k_step) * k_step;
      // More than half of the warps must have a step to do.
      const bool has_idle_warps =
          method == GemmMethod::Latency && warp_count > 2 && 2 * k_per_split <= warp_count * k_step;
      if (std::exchange(previous, k_per_split) == k_per_split || has_idle_warps) continue;
      configs.push_back({method, tile_m, tile_n, warp_count, k_per_split});
    }
  };
  switch (method) {
    case GemmMethod::Direct:
      return {{method, 32, 8, 8, sizes.k}};
    case GemmMethod::Tiled:
      add_splits(128, 64, 8, 64, sizes.k);
      break;
    case GemmMethod::Latency:
      for (const auto& [tile_m, tile_n] : {std::pair(16, 8), {16, 32}, {32, 32}}) {
        for (int warp_count = 2; warp_count <= get_max_latency_warps(tile_m); warp_count *= 2) {
          add_splits(tile_m, tile_n, warp_count, latency_k_step, max_latency_k);
        }
      }
      break;
    case GemmMethod::Throughput:
    case GemmMethod::Warpgroup:
      for (const int tile_n : {32, 64, 128}) add_splits(128, tile_n, 8, throughput_k_step, sizes.k);
      break;
  }
  return configs;
}

double estimate_gemm_time(const GemmSizes& sizes, const GemmConfig& config, Precision precision,
                          const runtime::Properties& device) {
  const std::int64_t split_count = divide_up(sizes.k, config.k_per_split);
  const std::int64_t block_count = count_tiles(sizes, config.tile_m, config.tile_n) * split_count;
  const double waves = divide_up_real(block_count, device.multiprocessors);
  const double tile_m = config.tile_m;
  const double tile_n = config.tile_n;
  double time = 0;
  if (config.method == GemmMethod::Latency) {
    const double steps = divide_up_real(config.k_per_split, latency_k_step);
    const double step_work = 0.004 * (tile_m + tile_n) + 0.0001 * tile_m * tile_n;
    const double block_work =
        0.25 * steps * step_work + config.warp_count * (0.03 + 0.00003 * tile_m * tile_n);
    time = 1.5 + std::ceil(steps / config.warp_count) * (0.3 + step_work) + waves * block_work;
  } else {
    const double steps = divide_up_real(config.k_per_split, throughput_k_step);
    const double products = precision == Precision::Float32 ? 1 : 0.5;
    const double per_column = config.method == GemmMethod::Tiled        ? 0.03
                              : config.method == GemmMethod::Throughput ? 0.012 * products
                                                                        : 0.006 * products;
    time = 1.5 + waves * (1.5 + 0.012 * tile_n + steps * (0.25 + per_column * tile_n));
  }
  if (split_count == 1) return time;
  const auto partial_count = static_cast<double>(split_count * sizes.batch * sizes.m * sizes.n);
  return time + 1.8 + 2.5e-6 * partial_count + 0.01 * static_cast<double>(split_count);
}

GemmConfig choose_gemm_config(const GemmSizes& sizes, const std::vector<GemmMethod>& methods,
                              Precision precision, const runtime::Properties& device) {
  std::vector<GemmConfig> configs;
  for (const GemmMethod method : methods) {
    std::ranges::copy(list_gemm_configs(sizes, method, device), std::back_inserter(configs));
  }
  return std::ranges::min(configs, {}, [&](const GemmConfig& config) {
    return estimate_gemm_time(sizes, config, precision, device);
  });
}

}  // namespace spool::gpu::inline SPOOL_TARGET
