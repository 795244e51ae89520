#pragma once

// Translates CUDA's status codes into exceptions, and tracks whether this process may call CUDA.

#include <cuda_runtime_api.h>

#include "spool/gpu/target.h"

namespace spool::gpu::inline SPOOL_TARGET::runtime {

/// Throws OutOfMemoryError or DeviceError for a `status` other than cudaSuccess, which the function
/// named `call` returned. A sticky error also makes CUDA unusable.
[[noreturn]] void throw_cuda_error(cudaError_t status, const char* call);

inline void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) throw_cuda_error(status, call);
}

/// Makes CUDA unusable in each child that this process forks from now on.
void register_fork_handler();

/// False after a sticky error, and in a forked child. It costs one atomic load.
bool is_cuda_usable() noexcept;

/// Throws DeviceError with the cause unless is_cuda_usable().
void require_usable_cuda();

}  // namespace spool::gpu::inline SPOOL_TARGET::runtime

#define SPOOL_CUDA_CALL(function, ...) \
  ::spool::gpu::runtime::check(function(__VA_ARGS__), #function)
