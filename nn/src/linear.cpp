#include "spool/nn/linear.h"

#include <fmt/core.h>

#include "setup.h"
#include "spool/ops/create.h"
#include "spool/ops/index.h"
#include "spool/ops/matmul.h"

namespace spool::nn {

Linear::Linear(std::int64_t in_features, std::int64_t out_features, LinearOptions options,
               Where where) {
  const OpScope scope("Linear", where);
  detail::check_at_least("in_features", in_features);
  detail::check_at_least("out_features", out_features);
  describe(fmt::format("{}, {}", in_features, out_features));
  const Tensor weight = detail::default_weights({out_features, in_features}, in_features);
  add_weights(weight,
              options.bias ? detail::default_weights({out_features}, in_features) : Tensor());
}

Tensor Linear::forward(const Tensor& x) const { return linear(x, weight(), bias()); }

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, Where where) {
  const OpScope scope("Embedding", where);
  detail::check_at_least("num_embeddings", num_embeddings);
  detail::check_at_least("embedding_dim", embedding_dim);
  describe(fmt::format("{}, {}", num_embeddings, embedding_dim));
  add_parameter("weight", randn({num_embeddings, embedding_dim}));
}

Tensor Embedding::forward(const Tensor& indices) const { return embedding(indices, weight()); }

}  // namespace spool::nn
