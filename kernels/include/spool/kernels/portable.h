#pragma once

/// Marks a function that both host code and CUDA kernels call.
#ifdef __CUDACC__
#define SPOOL_HOST_DEVICE __host__ __device__
#else
#define SPOOL_HOST_DEVICE
#endif
