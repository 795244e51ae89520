#pragma once

// Hopper's warpgroup instructions. sim/wgmma.h has the same functions for the simulator.

#include <cstdint>

#include "cuda/gemm/swizzle.h"
#include "spool/gpu/ptx.h"

#ifdef SPOOL_SIMULATED
#include "sim/wgmma.h"
#else

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SPOOL_WGMMA_ASM(...) asm volatile(__VA_ARGS__)
#else
#define SPOOL_WGMMA_ASM(...)
#endif

namespace spool::gpu::inline SPOOL_TARGET {

/// If not, call none of the functions with "warpgroup" in their names.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool has_warpgroup_mma = true;
#else
inline constexpr bool has_warpgroup_mma = false;
#endif

/// A barrier of 256 threads that warps may reach at different instructions.
__device__ __forceinline__ void sync_block_if(bool condition) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p bar.sync 1, 256; }" ::"r"(int{condition})
               : "memory");
}

/// Makes this thread's stores to shared memory visible to wgmma after the next barrier.
__device__ __forceinline__ void fence_shared_stores() {
  SPOOL_WGMMA_ASM("fence.proxy.async.shared::cta;" :: : "memory");
}

/// Stops the compiler from moving a register's accesses across the instructions around this call.
template <class T, int count>
__device__ __forceinline__ void pin_registers(T (&values)[count][4]) {
#pragma unroll
  for (int index = 0; index < 4 * count; ++index) {
    if constexpr (std::is_same_v<T, float>) {
      asm volatile("" : "+f"(values[index / 4][index % 4])::"memory");
    } else {
      asm volatile("" : "+r"(values[index / 4][index % 4])::"memory");
    }
  }
}

__device__ __forceinline__ void begin_warpgroup_mma() {
  SPOOL_WGMMA_ASM("wgmma.fence.sync.aligned;" :: : "memory");
}
__device__ __forceinline__ void commit_warpgroup_mma() {
  SPOOL_WGMMA_ASM("wgmma.commit_group.sync.aligned;" :: : "memory");
}
__device__ __forceinline__ void wait_for_warpgroup_mma() {
  SPOOL_WGMMA_ASM("wgmma.wait_group.sync.aligned 0;" :: : "memory");
}

// clang-format off
#define SPOOL_C1(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define SPOOL_C4(n) SPOOL_C1(n), SPOOL_C1(n + 1), SPOOL_C1(n + 2), SPOOL_C1(n + 3)
#define SPOOL_TEN(tens) ",%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" \
                        #tens "6,%" #tens "7,%" #tens "8,%" #tens "9"
#define SPOOL_FIRST_TEN "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9"
#define SPOOL_WGMMA(kind, flag, operands, suffix, ...)                                        \
  SPOOL_WGMMA_ASM("{ .reg .pred p; setp.ne.b32 p, " flag ", 0; wgmma.mma_async.sync.aligned." \
                  kind " " operands ", p, 1, 1" suffix "; }"                                  \
                  : __VA_ARGS__                                                               \
                  : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}))
#define SPOOL_WGMMA_OF_WIDTH(n, flag, operands, ...)                                  \
  if constexpr (input == MmaInput::Tf32) {                                            \
    SPOOL_WGMMA("m64n" n "k8.f32.tf32.tf32", flag, operands, "", __VA_ARGS__);        \
  } else if constexpr (input == MmaInput::BFloat16) {                                 \
    SPOOL_WGMMA("m64n" n "k16.f32.bf16.bf16", flag, operands, ", 0", __VA_ARGS__);    \
  } else {                                                                            \
    SPOOL_WGMMA("m64n" n "k16.f32.f16.f16", flag, operands, ", 0", __VA_ARGS__);      \
  }

/// Starts c = a b, or c += a b, in four warps. Each has 16 rows of `a` and `c` as for mma(), and
/// the descriptor `b` names 8 `count` rows in shared memory. No operand may be touched until the wait.
template <MmaInput input, int count>
__device__ __forceinline__ void start_warpgroup_mma(float (&c)[count][4], const std::uint32_t (&a)[4],
                                                    std::uint64_t b, bool accumulate) {
  if constexpr (count == 4) {
    SPOOL_WGMMA_OF_WIDTH("32", "%21",
                         SPOOL_FIRST_TEN ",%10,%11,%12,%13,%14,%15}, {%16,%17,%18,%19}, %20",
                         SPOOL_C4(0))
  } else if constexpr (count == 8) {
    SPOOL_WGMMA_OF_WIDTH("64", "%37",
                         SPOOL_FIRST_TEN SPOOL_TEN(1) SPOOL_TEN(2) ",%30,%31}, {%32,%33,%34,%35}, %36",
                         SPOOL_C4(0), SPOOL_C4(4))
  } else {
    static_assert(count == 16);
    SPOOL_WGMMA_OF_WIDTH("128", "%69",
                         SPOOL_FIRST_TEN SPOOL_TEN(1) SPOOL_TEN(2) SPOOL_TEN(3) SPOOL_TEN(4)
                         SPOOL_TEN(5) ",%60,%61,%62,%63}, {%64,%65,%66,%67}, %68",
                         SPOOL_C4(0), SPOOL_C4(4), SPOOL_C4(8), SPOOL_C4(12))
  }
}
// clang-format on

}  // namespace spool::gpu::inline SPOOL_TARGET

#endif
