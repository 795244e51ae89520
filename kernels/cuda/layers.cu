// One translation unit, because nvcc spends seconds on the headers of each.

#include "cuda/norm/batch_norm.cuh"
#include "cuda/norm/group_norm.cuh"
#include "cuda/pool.cuh"
#include "cuda/pool_rows.cuh"
#include "cuda/rows.cuh"
#include "cuda/softmax.cuh"
