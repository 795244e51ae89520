#pragma once

// Scaled dot-product attention that never stores the scores. Operands have one dtype and any
// strides, and are never empty.
//
// query is [N, heads, queries, depth], and key and value are [N, heads, keys, depth]. The optional
// bias [N, heads, queries, keys] is added to the scores, and hides a key where it is -inf. A query
// that sees no key gets zeros.

#include "spool/queue.h"

namespace spool::kernels {

/// Causal hides the keys after the query's own position.
enum class Sight : std::uint8_t { All, Causal };

/// Inputs: query, key, value, bias. Output: in the shape of query. Attributes: Sight.
extern Kernel attention_kernel;

/// Inputs: the same, and the output's gradient. Outputs: the gradients of query, key and value.
extern Kernel attention_grad_kernel;

/// A GPU thread's share of a deeper head would not fit its registers.
inline constexpr int max_gpu_attention_depth = 128;

/// Whether `device` has these kernels for heads of this `dtype` and `depth`.
bool has_attention_kernels(Device device, DType dtype, std::int64_t depth);

}  // namespace spool::kernels
