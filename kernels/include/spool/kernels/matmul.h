#pragma once

#include "spool/kernels/epilogue.h"
#include "spool/queue.h"

namespace spool::kernels {

/// Inputs: a [M, K], b [K, N] and the epilogue's. Output: [M, N]. Attributes: Epilogue.
/// With a leading batch axis on a, b and the output, it is that many products. Operands are all
/// float32 or all float64, have any strides, and are never empty.
extern Kernel matmul_kernel;

/// output = a b + bias. `bias` may be undefined.
void matmul(const Array& output, const Array& a, const Array& b, const Array& bias);

}  // namespace spool::kernels
