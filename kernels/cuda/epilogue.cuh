#pragma once

#include "spool/gpu.h"
#include "spool/kernels/epilogue.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// Relu, then the gate, which is positive if there is none. NaN survives both.
template <class T>
__device__ __forceinline__ T apply_activation(T sum, bool relu, T gate) {
  return (relu && sum <= 0) || gate <= 0 ? T(0) : sum;
}

}  // namespace spool::gpu::inline SPOOL_TARGET
