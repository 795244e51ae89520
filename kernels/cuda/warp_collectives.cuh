#pragma once

// Votes and prefix sums within a warp. All 32 lanes must call each function.

#include <bit>

#include "cuda/teamwork.cuh"

namespace spool::gpu::inline SPOOL_TARGET {

#ifdef SPOOL_SIMULATED

inline unsigned ballot(bool predicate, sim::Site site = sim::Site::current()) {
  unsigned votes = predicate ? 1U << sim::lane() : 0U;
  const auto combine_votes = [](void* const* lanes) {
    unsigned all = 0;
    for (int lane = 0; lane < warp_size; ++lane) all |= *static_cast<unsigned*>(lanes[lane]);
    for (int lane = 0; lane < warp_size; ++lane) *static_cast<unsigned*>(lanes[lane]) = all;
  };
  sim::with_warp(combine_votes, &votes, site);
  return votes;
}
inline int count_set_bits(unsigned mask) { return std::popcount(mask); }
inline int find_highest_bit(unsigned mask) { return 31 - std::countl_zero(mask); }

#else

/// Bit i of the result is lane i's `predicate`.
__device__ __forceinline__ unsigned ballot(bool predicate) {
  return __ballot_sync(whole_warp, predicate);
}
__device__ __forceinline__ int count_set_bits(unsigned mask) { return __popc(mask); }

/// -1 if `mask` is zero.
__device__ __forceinline__ int find_highest_bit(unsigned mask) { return 31 - __clz(mask); }

#endif

__device__ __forceinline__ int get_lane_index() {
  return static_cast<int>(threadIdx.x % warp_size);
}
__device__ __forceinline__ int get_warp_index() {
  return static_cast<int>(threadIdx.x / warp_size);
}
__device__ __forceinline__ unsigned get_lower_lanes() { return (1U << get_lane_index()) - 1; }

/// The lanes whose `value` equals this lane's in the low `bit_count` bits. A ballot per bit is
/// faster than match.any, whose latency grows with the number of distinct values.
template <int bit_count>
__device__ __forceinline__ unsigned match_lanes(unsigned value) {
  unsigned peers = whole_warp;
#pragma unroll
  for (int bit = 0; bit < bit_count; ++bit) {
    const bool is_set = (value >> bit & 1U) != 0;
    const unsigned votes = ballot(is_set);
    peers &= is_set ? votes : ~votes;
  }
  return peers;
}

/// The inclusive prefix sum of `value` over the lanes.
template <class T>
__device__ __forceinline__ T scan_warp(T value) {
#pragma unroll
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const T lower = __shfl_sync(whole_warp, value, get_lane_index() - distance);
    if (get_lane_index() >= distance) value += lower;
  }
  return value;
}

/// The sum over each aligned group of `lane_count` lanes, a power of two, in all of its lanes.
template <class T>
__device__ __forceinline__ T sum_lanes(T value, int lane_count = warp_size) {
  for (int bit = 1; bit < lane_count; bit *= 2) value += __shfl_xor_sync(whole_warp, value, bit);
  return value;
}

}  // namespace spool::gpu::inline SPOOL_TARGET
