#pragma once

// Runs a matmul or a convolution on Spool's GEMM kernels.

#include "cuda/contraction.h"
#include "cuda/gemm/config.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// The launch's contraction, oriented and ordered for its contender.
Contraction arrange_contraction(const Launch& launch);

/// Whether the launch's GPU is a Hopper, and the program has machine code for it.
bool can_run_warpgroup_kernel(const Launch& launch);

/// Whether the launch runs on tensor cores.
bool uses_tensor_cores(const Launch& launch);

/// Takes any launch, with any contender of Spool's own.
Routine prepare_gemm(const Launch& launch);

/// The same with a given configuration.
Routine prepare_gemm(const Launch& launch, const GemmConfig& config);

}  // namespace spool::gpu::inline SPOOL_TARGET
