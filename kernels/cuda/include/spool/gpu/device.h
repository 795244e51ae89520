#pragma once

// What code inside a kernel uses, besides CUDA's own threadIdx, __syncthreads and the like.

#include <cstdint>

#include "spool/gpu/target.h"

// SPOOL_CONSTANT(T) declares a large parameter that threads read in place.
#ifdef SPOOL_SIMULATED
#include "spool/sim/builtins.h"
#define SPOOL_CONSTANT(...) const __VA_ARGS__&
#else
#define SPOOL_CONSTANT(...) const __grid_constant__ __VA_ARGS__
#endif

namespace spool::gpu::inline SPOOL_TARGET {

/// Sixteen bytes that move in one aligned access.
template <class T>
struct alignas(16) Pack {
  static constexpr int lanes = 16 / sizeof(T);
  T values[lanes];
};

// shared_memory<T>() is the start of the block's Grid::shared_bytes.
// cast<T>(pointer) is reinterpret_cast for Global and Shared.
#ifdef SPOOL_SIMULATED

template <class T>
Shared<T> shared_memory() {
  return Shared<T>(sim::shared_memory());
}

template <class To, class From, sim::Space space>
sim::Pointer<To, space> cast(const sim::Pointer<From, space>& pointer) {
  static_assert(std::is_const_v<To> || !std::is_const_v<From>, "this cast drops const");
  return sim::Pointer<To, space>(pointer.place());
}

#else

template <class T>
__device__ __forceinline__ Shared<T> shared_memory() {
  extern __shared__ __align__(1024) unsigned char dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

template <class To, class From>
__host__ __device__ __forceinline__ To* cast(From* pointer) {
  return reinterpret_cast<To*>(pointer);
}

#endif

/// The bounds of a loop that deals items to all threads of a one-dimensional grid.
__device__ __forceinline__ std::int64_t first_item() {
  return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ std::int64_t item_step() { return std::int64_t{gridDim.x} * blockDim.x; }

}  // namespace spool::gpu::inline SPOOL_TARGET
