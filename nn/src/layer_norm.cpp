#include <fmt/core.h>

#include "setup.h"
#include "spool/nn/norm.h"
#include "spool/ops/create.h"
#include "spool/ops/norm.h"

namespace spool::nn {

LayerNorm::LayerNorm(const Shape& normalized_shape, NormOptions options, Where where)
    : shape_(normalized_shape), eps_(options.eps) {
  const OpScope scope("LayerNorm", where);
  for (const std::int64_t size : shape_) detail::check_at_least("each size", size);
  detail::check_not_negative("eps", options.eps);
  describe(to_string(shape_));
  add_weights(options.affine ? ones(shape_) : Tensor(), options.affine ? zeros(shape_) : Tensor());
}

Tensor LayerNorm::forward(const Tensor& x) const {
  return layer_norm(x, shape_, weight(), bias(), eps_);
}

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels, NormOptions options,
                     Where where)
    : groups_(num_groups), eps_(options.eps) {
  const OpScope scope("GroupNorm", where);
  detail::check_at_least("num_channels", num_channels);
  detail::check_divides("num_groups", num_groups, "num_channels", num_channels);
  detail::check_not_negative("eps", options.eps);
  describe(fmt::format("{}, {}", num_groups, num_channels));
  add_weights(options.affine ? ones({num_channels}) : Tensor(),
              options.affine ? zeros({num_channels}) : Tensor());
}

Tensor GroupNorm::forward(const Tensor& x) const {
  return group_norm(x, groups_, weight(), bias(), eps_);
}

}  // namespace spool::nn
