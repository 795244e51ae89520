#include "spool/nn/attention.h"

#include <fmt/core.h>

#include <cmath>

#include "setup.h"
#include "spool/autograd/record.h"
#include "spool/kernels/attention.h"
#include "spool/nn/init.h"
#include "spool/ops.h"

namespace spool::nn {
namespace {

void check_inputs(const Shape& query, const Shape& key, const Shape& value) {
  if (query.rank() == 3 && key.rank() == 3 && key == value && query[0] == key[0] &&
      query[2] == key[2]) {
    return;
  }
  throw ShapeError(
      fmt::format("attention takes query [N, queries, E], and key and value "
                  "[N, keys, E], but got {}, {} and {}.",
                  to_string(query), to_string(key), to_string(value)));
}

/// What the masks add to scores of this shape: -inf where they hide one. It may be undefined.
Tensor bias_of(const AttentionMasks& masks, const Shape& shape, const Tensor& query) {
  Tensor bias;
  const auto hide = [&](const Tensor& mask) {
    if (!bias.defined()) bias = zeros({}, {query.dtype(), query.device()});
    bias = masked_fill(bias.expand(broadcast_shapes(bias.shape(), mask.shape())), mask, -INFINITY);
  };
  if (const Tensor& mask = masks.attn_mask; mask.defined()) {
    if (mask.dim() == 3 || broadcast_shapes(mask.shape(), shape) != shape) {
      throw ShapeError(
          fmt::format("attn_mask is {}, but the scores are {}.", to_string(mask.shape()),
                      to_string(shape)),
          {{"fix", "give [queries, keys], or four axes such as [N, 1, queries, keys]"}});
    }
    if (is_floating(mask.dtype())) {
      bias = mask.to(query.dtype());
    } else {
      hide(mask);
    }
  }
  if (const Tensor& mask = masks.key_padding_mask; mask.defined()) {
    if (mask.shape() != Shape{shape[0], shape[3]}) {
      throw ShapeError(fmt::format("key_padding_mask must be [{}, {}], but is {}.", shape[0],
                                   shape[3], to_string(mask.shape())));
    }
    hide(mask.reshape({shape[0], 1, 1, shape[3]}));
  }
  return bias;
}

/// Splits the last axis into heads: [N, heads, positions, depth].
Tensor by_head(const Tensor& x, std::int64_t heads) {
  return x.reshape({x.size(0), x.size(1), heads, x.size(2) / heads}).transpose(1, 2);
}

Tensor joined(const Tensor& x) { return x.transpose(1, 2).flatten(2); }

double scale_of(const Tensor& query) { return 1 / std::sqrt(static_cast<double>(query.size(3))); }

/// The share of each key in each query's result.
Tensor weights_of(const Tensor& query, const Tensor& key, const Tensor& bias, bool causal) {
  Tensor scores = matmul(query * scale_of(query), key.transpose(2, 3));
  Tensor hidden;
  if (bias.defined()) {
    scores = scores + bias;
    hidden = bias == -INFINITY;
  }
  if (causal) {
    const TensorOptions here{.device = scores.device()};
    const Tensor later = arange(key.size(2), here) > arange(query.size(2), here).unsqueeze(1);
    hidden = hidden.defined() ? hidden | later : later;
  }
  if (!hidden.defined()) return softmax(scores, -1);
  // A finite filler keeps a row that is all hidden free of NaN, forward and backward.
  return masked_fill(softmax(masked_fill(scores, hidden, -3e38), -1), hidden, 0);
}

/// Keys or values by head, with zeros at the positions that `bias` hides from every query. A
/// product with their zero weights would otherwise turn an infinity in the padding into NaN.
Tensor clear_hidden_positions(const Tensor& x, const Tensor& bias) {
  if (!bias.defined()) return x;
  Tensor hidden = bias == -INFINITY;
  while (hidden.dim() < 4) hidden = hidden.unsqueeze(0);
  return masked_fill(x, all(hidden, 2).unsqueeze(3), 0);
}

// The gradients from ops that the tape can differentiate again.
void derive_with_ops(autograd::Backward& back, std::int64_t heads, bool causal) {
  const Tensor query = by_head(back.saved(0), heads);
  const Tensor key = clear_hidden_positions(by_head(back.saved(1), heads), back.saved(3));
  const Tensor value = clear_hidden_positions(by_head(back.saved(2), heads), back.saved(3));
  const Tensor g = by_head(back.grad(), heads);
  const Tensor weights = weights_of(query, key, back.saved(3), causal);
  const Tensor pulls = matmul(g, value.transpose(2, 3));
  const Tensor slopes = (pulls - sum(pulls * weights, -1, true)) * weights * scale_of(query);
  back.give(0, joined(matmul(slopes, key)));
  back.give(1, joined(matmul(slopes.transpose(2, 3), query)));
  back.give(2, joined(matmul(weights.transpose(2, 3), g)));
}

/// Launches either attention kernel, on tensors whose heads are joined.
void launch(const Kernel& kernel, const std::vector<Tensor>& inputs, const Tensor& bias,
            const std::vector<Tensor>& outputs, std::int64_t heads, bool causal) {
  std::vector<Array> arrays;
  for (const auto* tensors : {&inputs, &outputs}) {
    for (const Tensor& x : *tensors) arrays.push_back(by_head(x.detach(), heads).array());
  }
  const Shape scores = {inputs[0].size(0), heads, inputs[0].size(1), inputs[1].size(1)};
  arrays.insert(arrays.begin() + 3, bias.defined() ? bias.array().expand(scores) : Array());
  std::vector<const Array*> operands;
  operands.reserve(arrays.size());
  for (const Array& array : arrays) operands.push_back(&array);
  const auto sight = causal ? kernels::Sight::Causal : kernels::Sight::All;
  submit({.kernel = &kernel,
          .inputs = std::span(operands).first(inputs.size() + 1),
          .outputs = std::span(operands).last(outputs.size()),
          .attributes = std::as_bytes(std::span(&sight, 1))});
}

Tensor blank_like(const Tensor& x) {
  return Tensor(Array::empty(x.shape(), x.dtype(), x.device()));
}

bool suits_kernel(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias,
                  std::int64_t heads) {
  const auto matches = [&](const Tensor& x) {
    return x.dtype() == query.dtype() && x.device() == query.device() && x.numel() > 0;
  };
  return kernels::has_attention_kernels(query.device(), query.dtype(), query.size(2) / heads) &&
         matches(query) && matches(key) && matches(value) &&
         (!bias.defined() || (matches(bias) && !(bias.requires_grad() && context().grad_enabled)));
}

Tensor attend_in_one_kernel(const Tensor& query, const Tensor& key, const Tensor& value,
                            const Tensor& bias, std::int64_t heads, bool causal) {
  Tensor y = blank_like(query);
  launch(kernels::attention_kernel, {query, key, value}, bias, {y}, heads, causal);
  autograd::record(
      y, {query, key, value}, {query, key, value, bias}, [=](autograd::Backward& back) {
        if (context().grad_enabled) return derive_with_ops(back, heads, causal);
        const std::vector in = {back.saved(0), back.saved(1), back.saved(2), back.grad()};
        const std::vector out = {blank_like(in[0]), blank_like(in[1]), blank_like(in[2])};
        launch(kernels::attention_grad_kernel, in, back.saved(3), out, heads, causal);
        for (int input = 0; input < 3; ++input) back.give(input, out[input]);
      });
  return y;
}

}  // namespace

Tensor attention(TensorArg query, const Tensor& key, const Tensor& value, std::int64_t heads,
                 const AttentionMasks& masks, double dropout_p) {
  const OpScope scope("attention", query.where);
  check_inputs(query->shape(), key.shape(), value.shape());
  detail::check_divides("heads", heads, "the last axis", query->size(2));
  const Tensor bias = bias_of(masks, {query->size(0), heads, query->size(1), key.size(1)}, *query);
  if (dropout_p == 0 && suits_kernel(*query, key, value, bias, heads)) {
    return attend_in_one_kernel(*query, key, value, bias, heads, masks.is_causal);
  }
  Tensor weights =
      weights_of(by_head(*query, heads), clear_hidden_positions(by_head(key, heads), bias), bias,
                 masks.is_causal);
  if (dropout_p != 0) weights = dropout(weights, dropout_p);
  return joined(matmul(weights, clear_hidden_positions(by_head(value, heads), bias)));
}

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       MultiheadAttentionOptions options, Where where)
    : embed_dim_(embed_dim), heads_(num_heads), dropout_(options.dropout) {
  const OpScope scope("MultiheadAttention", where);
  detail::check_at_least("embed_dim", embed_dim);
  detail::check_divides("num_heads", num_heads, "embed_dim", embed_dim);
  detail::check_fraction("dropout", options.dropout);
  describe(fmt::format("{}, {}", embed_dim, num_heads));
  const Linear out_proj(embed_dim, embed_dim, {.bias = options.bias});
  if (options.bias) init::constant_(out_proj.bias(), 0);
  add_parameter("in_proj_weight", init::xavier_uniform_(zeros({3 * embed_dim, embed_dim})));
  add_parameter("in_proj_bias", options.bias ? zeros({3 * embed_dim}) : Tensor());
  add_child("out_proj", out_proj);
}

Tensor MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const AttentionMasks& masks) const {
  check_inputs(query.shape(), key.shape(), value.shape());
  const auto project = [&](const Tensor& x, std::int64_t part) {
    const auto share = [&](const Tensor& all) {
      return all.defined() ? all.slice(0, part * embed_dim_, (part + 1) * embed_dim_) : all;
    };
    return linear(x, share(tensor_at(0)), share(tensor_at(1)));
  };
  return children()[0](attention(project(query, 0), project(key, 1), project(value, 2), heads_,
                                 masks, is_training() ? dropout_ : 0));
}

}  // namespace spool::nn
