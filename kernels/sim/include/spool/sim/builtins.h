#pragma once

// CUDA's keywords, variables and intrinsics, for a host compiler.

#include <math.h>

#include <cstdint>
#include <type_traits>

#include "spool/sim/pointer.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
// A host thread runs one block at a time. Unlike Shared<T>, such an array is not checked.
#define __shared__ static thread_local

namespace spool::sim {

struct Index3 {
  unsigned x = 0, y = 0, z = 0;
};

struct Position {
  Index3 thread, block, threads, blocks;
};
extern constinit thread_local Position position;

/// Returns whether any thread gave a true `vote`.
bool sync_block(bool vote, Site site);
void sync_warp(Site site);

/// Waits for the whole warp, then calls `work` once with each lane's `mine`.
void with_warp(void (*work)(void* const* lanes), void* mine, Site site);

/// Lane i gets the `bytes` at `value` in the lane that it names as `source`.
void shuffle(void* value, std::size_t bytes, unsigned mask, int source, Site site);
int lane();

template <class T>
T* atomic_target(T* address, Site /*site*/) {
  return address;
}
template <class T, Space space>
T* atomic_target(const Pointer<T, space>& pointer, Site site) {
  // Atomics do not race with each other, and neither do reads.
  return pointer.touch(false, site);
}

}  // namespace spool::sim

#define threadIdx (::spool::sim::position.thread)
#define blockIdx (::spool::sim::position.block)
#define blockDim (::spool::sim::position.threads)
#define gridDim (::spool::sim::position.blocks)

#define SPOOL_SITE ::spool::sim::Site site = ::spool::sim::Site::current()

inline void __syncthreads(SPOOL_SITE) { spool::sim::sync_block(false, site); }
inline int __syncthreads_or(int vote, SPOOL_SITE) {
  return spool::sim::sync_block(vote != 0, site) ? 1 : 0;
}
inline void __syncwarp(SPOOL_SITE) { spool::sim::sync_warp(site); }
inline void __threadfence() {}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, SPOOL_SITE) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "CUDA shuffles numbers only");
  spool::sim::shuffle(&value, sizeof(T), mask, source & 31, site);
  return value;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, SPOOL_SITE) {
  return __shfl_sync(mask, value, spool::sim::lane() ^ bits, site);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance, SPOOL_SITE) {
  const int lane = spool::sim::lane();
  return __shfl_sync(mask, value, lane + distance < 32 ? lane + distance : lane, site);
}

// Threads switch only where they wait, so plain reads and writes are atomic.
template <class Address, class T>
auto atomicAdd(Address address, T value, SPOOL_SITE) {
  auto* target = spool::sim::atomic_target(address, site);
  const auto old = *target;
  *target += value;
  return old;
}
template <class Address, class T>
auto atomicExch(Address address, T value, SPOOL_SITE) {
  auto* target = spool::sim::atomic_target(address, site);
  const auto old = *target;
  *target = value;
  return old;
}
template <class Address, class T>
auto atomicCAS(Address address, T expected, T value, SPOOL_SITE) {
  auto* target = spool::sim::atomic_target(address, site);
  const auto old = *target;
  if (old == expected) *target = value;
  return old;
}

inline unsigned __umulhi(unsigned a, unsigned b) {
  return static_cast<unsigned>(std::uint64_t{a} * b >> 32);
}
