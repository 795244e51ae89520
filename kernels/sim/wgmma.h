#pragma once

// The functions of cuda/gemm/wgmma.cuh, which includes this file and describes them.

#include <cstdint>

#include "spool/gpu/ptx.h"

namespace spool::sim {

void fence_shared_stores();
void begin_warpgroup_mma();
void start_warpgroup_mma(gpu::MmaInput input, int count, float* c, const std::uint32_t* a,
                         std::uint64_t b, bool accumulate, Site site);
void commit_warpgroup_mma();
void wait_for_warpgroup_mma(Site site);

}  // namespace spool::sim

namespace spool::gpu::inline SPOOL_TARGET {

using sim::begin_warpgroup_mma, sim::commit_warpgroup_mma, sim::fence_shared_stores;

inline constexpr bool has_warpgroup_mma = true;

template <class T>
std::uint32_t shared_address(Shared<T> pointer) {
  return static_cast<std::uint32_t>(pointer.place().address - pointer.place().begin);
}

inline void sync_block_if(bool condition) {
  if (condition) __syncthreads();
}

template <class T, int count>
void pin_registers(T (& /*values*/)[count][4]) {}

template <MmaInput input, int count>
void start_warpgroup_mma(float (&c)[count][4], const std::uint32_t (&a)[4], std::uint64_t b,
                         bool accumulate, SPOOL_SITE) {
  sim::start_warpgroup_mma(input, count, c[0], a, b, accumulate, site);
}

inline void wait_for_warpgroup_mma(SPOOL_SITE) { sim::wait_for_warpgroup_mma(site); }

}  // namespace spool::gpu::inline SPOOL_TARGET
