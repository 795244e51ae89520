#pragma once

#include "spool/nn/layer.h"

namespace spool::nn {

struct LinearOptions {
  bool bias = true;
};

/// [..., in_features] to [..., out_features].
class Linear : public Weighted<Linear> {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, LinearOptions options = {},
         Where where = Where::current());
  Tensor forward(const Tensor& x) const;
};

/// int64 indices [...] to rows of a trained table, [..., embedding_dim].
class Embedding : public BuiltIn<Embedding> {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
            Where where = Where::current());
  const Tensor& weight() const { return tensor_at(0); }
  Tensor forward(const Tensor& indices) const;
};

}  // namespace spool::nn
