// One translation unit, because nvcc spends seconds on the headers of each.

#include "cuda/map/dense.cuh"
#include "cuda/map/strided.cuh"
#include "cuda/map/sum.cuh"
