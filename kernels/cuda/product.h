#pragma once

// The ways to run a matmul or a convolution, among which products.cpp chooses.

#include <optional>

#include "cuda/contraction.h"
#include "spool/graph.h"
#include "spool/kernels/conv.h"
#include "spool/kernels/matmul.h"

namespace spool::gpu::inline SPOOL_TARGET {

inline constexpr Kernel* product_kernels[] = {&kernels::matmul_kernel, &kernels::conv_kernel,
                                              &kernels::conv_input_grad_kernel,
                                              &kernels::conv_weight_grad_kernel};

/// `product`, followed by a kernel that applies the launch's epilogue, if it has one.
Routine append_epilogue(const Launch& call, Routine product);

/// Whether the kernel for this matmul or weight gradient can fill RowSums, which is then the
/// launch's second output.
bool can_sum_rows(const Launch& launch);

/// Whether this product's factors, addend, gate and result may each be stored in the 16-bit type
/// of its precision. The bias and the row sums stay float32.
bool accepts_narrow_operands(const Launch& launch);

/// Whether this is a TF32 or 16-bit product so large that the default is a vendor's kernel.
bool is_large_product(const Launch& launch);

/// Gives large 16-bit products their float32 factors in 16 bits, as the vendors' fastest kernels
/// need.
void cast_vendor_factors(Graph& graph);

enum class Pass : std::uint8_t { Forward, InputGrad, WeightGrad };

/// Takes float32 convolutions with one channel in and out of each group, if the window fits in
/// shared memory.
std::optional<Routine> prepare_depthwise(const Launch& call, Pass pass);

}  // namespace spool::gpu::inline SPOOL_TARGET
