#pragma once

// All inline PTX, for sm_80 and newer. spool/sim/ptx.h has the same functions for the simulator.

#include <cstdint>

#include "spool/gpu/device.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// An mma's inputs: m16n8k8 for Tf32, and m16n8k16 with two values in each word for the others.
enum class MmaInput : std::uint8_t { Tf32, BFloat16, Float16 };

}  // namespace spool::gpu::inline SPOOL_TARGET

#ifdef SPOOL_SIMULATED
#include "spool/sim/ptx.h"
#else

namespace spool::gpu::inline SPOOL_TARGET {

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Waits until the kernels that this one depends on have ended, and then lets its dependents start,
/// so that only one generation of waiting blocks occupies the GPU. In a kernel from
/// launch_programmatic(), every thread calls it before any global access.
__device__ __forceinline__ void wait_for_predecessors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Starts to copy one value of 4, 8 or 16 bytes, or to write zeros if it is not `wanted`.
template <class T>
__device__ __forceinline__ void copy_async(Shared<T> target, Global<const T> source,
                                           bool wanted = true) {
  const int read = wanted ? sizeof(T) : 0;
  if constexpr (sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
                 "l"(__cvta_generic_to_global(source)), "r"(read)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(target)),
                 "l"(__cvta_generic_to_global(source)), "n"(sizeof(T)), "r"(read)
                 : "memory");
  }
}

/// Makes a group of the copies that this thread has started since its last commit.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all of this thread's groups but the latest `pending`.
template <int pending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

/// ldmatrix.x4: lane 8m + r names row r of matrix m, and lane 4r + c gets word c of each row r.
template <class T>
__device__ __forceinline__ void load_matrices(std::uint32_t (&words)[4], Shared<T> row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

/// Rounds to nearest, with ties away from zero. The tensor cores would truncate.
__device__ __forceinline__ std::uint32_t round_to_tf32(float value) {
  std::uint32_t word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
  return word;
}

/// Rounds two values to nearest even, into the halves of a word.
template <MmaInput input>
__device__ __forceinline__ std::uint32_t round_pair(float low, float high) {
  std::uint32_t word;
  if constexpr (input == MmaInput::BFloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

/// The 16-bit value in the low half of a word.
template <MmaInput input>
__device__ __forceinline__ float widen_low(std::uint32_t word) {
  if constexpr (input == MmaInput::BFloat16) return __uint_as_float(word << 16);
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<std::uint16_t>(word)));
  return value;
}

#define SPOOL_MMA(kind)                                                               \
  asm volatile("mma.sync.aligned." kind                                               \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[n][0]), "r"(b[n][1]))

/// c[n] += a b[n] for a row of `count` tiles of 16 by 8, as fragments spread over the warp.
template <MmaInput input, int count>
__device__ __forceinline__ void mma(float (&c)[count][4], const std::uint32_t (&a)[4],
                                    const std::uint32_t (&b)[count][2]) {
#pragma unroll
  for (int n = 0; n < count; ++n) {
    if constexpr (input == MmaInput::Tf32) {
      SPOOL_MMA("m16n8k8.row.col.f32.tf32.tf32");
    } else if constexpr (input == MmaInput::BFloat16) {
      SPOOL_MMA("m16n8k16.row.col.f32.bf16.bf16");
    } else {
      SPOOL_MMA("m16n8k16.row.col.f32.f16.f16");
    }
  }
}

#undef SPOOL_MMA

}  // namespace spool::gpu::inline SPOOL_TARGET

#endif
