#pragma once

// Ways for threads and blocks to work together. Each gives the same bits on every run.

#include "cuda/gpu_backend.h"
#include "spool/gpu.h"

namespace spool::gpu::inline SPOOL_TARGET {

inline constexpr unsigned whole_warp = 0xffffffffU;

template <class T>
__device__ __forceinline__ T exchange_in_warp(T value, int bit) {
  return __shfl_xor_sync(whole_warp, value, bit);
}

/// Combines the values of each team of threads, whose indices differ only in the bits from
/// `first_bit` up to but not including `end_bit`, and gives every member the result.
/// The whole block calls it. `scratch` has a T for each thread, if teams span warps.
template <class T, class Combine>
__device__ __forceinline__ T combine_in_team(T value, int first_bit, int end_bit, Shared<T> scratch,
                                             Combine combine) {
  for (int bit = first_bit; bit < end_bit; bit *= 2) {
    if (bit < warp_size) {
      value = combine(value, exchange_in_warp(value, bit));
      continue;
    }
    scratch[threadIdx.x] = value;
    __syncthreads();
    value = combine(value, static_cast<T>(scratch[threadIdx.x ^ bit]));
    __syncthreads();
  }
  return value;
}

/// Two sums that are reduced together.
struct alignas(8) SumPair {
  __device__ SumPair operator+(SumPair other) const {
    return {first + other.first, second + other.second};
  }

  float first, second;
};

__device__ __forceinline__ SumPair exchange_in_warp(SumPair sums, int bit) {
  const float first = exchange_in_warp(sums.first, bit);
  return {first, exchange_in_warp(sums.second, bit)};
}

/// Combines the values of each aligned group of `team_size` lanes, a power of two, in all of them.
template <class T, class Combine>
__device__ __forceinline__ T reduce_in_warp(T value, int team_size, Combine combine) {
#pragma unroll
  for (int bit = 1; bit < warp_size; bit *= 2) {
    if (bit < team_size) value = combine(value, exchange_in_warp(value, bit));
  }
  return value;
}

/// The same for a block of any number of whole warps, with one barrier. `scratch` has a T for each
/// warp, and may be written again only after another barrier.
template <class T, class Combine>
__device__ __forceinline__ T reduce_block(T value, T identity, Shared<T> scratch, Combine combine) {
  const unsigned lane = threadIdx.x % warp_size;
  value = reduce_in_warp(value, warp_size, combine);
  if (lane == 0) scratch[threadIdx.x / warp_size] = value;
  __syncthreads();
  value = lane < blockDim.x / warp_size ? static_cast<T>(scratch[lane]) : identity;
  return reduce_in_warp(value, warp_size, combine);
}

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// Called by all of `count` blocks once each has written its part of a sum. True in the one that
/// comes last, which can then read every part. It leaves the counter at zero.
__device__ __forceinline__ bool arrives_last(Global<unsigned> counter, int count) {
  __threadfence();
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicAdd(counter, 1U) == static_cast<unsigned>(count - 1);
    if (last) counter[0] = 0;
    __threadfence();
  }
  return __syncthreads_or(last) != 0;
}

/// A launch's way to report a bad value.
struct Reporter {
  explicit Reporter(const Arguments& arguments)
      : fault(global(arguments.fault, sizeof(FaultRecord))), ticket(arguments.ticket) {}
  Reporter() = default;

  /// An earlier launch's report stays. Among this launch's, the lowest position does.
  __device__ void raise(std::int64_t position, std::int64_t value, std::int64_t limit) const {
    volatile Fault* word = static_cast<Fault*>(fault);
    const Global<int> lock = cast<int>(fault);
    mark_raised();
    // The negated ticket marks a report that is being written.
    for (bool done = false; !done;) {
      const int seen = word->ticket;
      if (seen == -ticket) continue;
      __threadfence();
      if (seen != 0 && (seen != ticket || word->position < position)) return;
      done = atomicCAS(lock, seen, -ticket) == seen;
      if (!done) continue;
      __threadfence();
      if (seen == 0 || position < word->position) {
        word->position = position;
        word->value = value;
        word->limit = limit;
      }
      __threadfence();
      atomicExch(lock, ticket);
    }
  }

  __device__ void mark_raised() const {
    const Global<unsigned> bits = cast<unsigned>(fault) + (sizeof(Fault) / sizeof(unsigned) +
                                                           FaultRecord::get_word_index(ticket));
    const unsigned bit = FaultRecord::get_bit(ticket);
    for (unsigned seen = 0; (seen & bit) == 0;) seen = atomicCAS(bits, seen, seen | bit);
  }

  Global<Fault> fault;
  int ticket;
  int padding = 0;  // Graph replay compares parameters as bytes.
};

}  // namespace spool::gpu::inline SPOOL_TARGET
