#pragma once

#include "spool/nn/linear.h"

namespace spool::nn {

/// Which keys a query may not see. A bool mask hides where it is true; a floating-point `attn_mask`
/// is added to the scores. A query that can see no key gets zeros, where PyTorch may give NaN.
struct AttentionMasks {
  Tensor attn_mask;         ///< Broadcasts to [N, heads, queries, keys].
  Tensor key_padding_mask;  ///< bool [N, keys].
  bool is_causal = false;   ///< Hides the keys after the query's own position.
};

/// Scaled dot-product attention in `heads` heads, each with its own share of the last axis.
/// It takes query [N, queries, E], and key and value [N, keys, E].
Tensor attention(TensorArg query, const Tensor& key, const Tensor& value, std::int64_t heads,
                 const AttentionMasks& masks = {}, double dropout_p = 0);

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
};

/// attention() between linear layers. The batch axis comes first.
class MultiheadAttention : public BuiltIn<MultiheadAttention> {
 public:
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     MultiheadAttentionOptions options = {}, Where where = Where::current());

  Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionMasks& masks = {}) const;

  /// Self-attention.
  Tensor forward(const Tensor& x, const AttentionMasks& masks = {}) const {
    return forward(x, x, x, masks);
  }

 private:
  std::int64_t embed_dim_;
  std::int64_t heads_;
  double dropout_;
};

}  // namespace spool::nn
