#pragma once

// After Zhang, Wu and Li, "ActionFormer" (2022): convolution and local attention over videos of
// differing lengths, with a score for each class at each moment.

#include <spool/spool.h>

namespace examples {

using namespace spool;

class ActionFormer : public nn::Layer<ActionFormer> {
 public:
  ActionFormer(std::int64_t features, std::int64_t width, std::int64_t classes)
      : embed_(child("embed", nn::Conv1d(features, width, 3, {.padding = 1}))),
        mix_(child("mix", nn::Conv1d(width, width, 3, {.padding = 1, .groups = width}))),
        norm1_(child("norm1", nn::LayerNorm(width))),
        attention_(child("attention", nn::MultiheadAttention(width, 2))),
        mlp_(child("mlp", nn::Sequential(nn::LayerNorm(width), nn::Linear(width, 2 * width),
                                         nn::GELU(), nn::Linear(2 * width, width)))),
        head_(child("head", nn::Linear(width, classes))) {}

  /// Zero-padded videos [N, features, T] and their lengths [N] give [N, T, classes], which is zero
  /// past each video's end and does not depend on the amount of padding.
  Tensor forward(const Tensor& videos, const Tensor& lengths) const {
    const Tensor time = arange(videos.size(2), {.device = videos.device()});
    const Tensor padding = time >= lengths.unsqueeze(1);
    const nn::AttentionMasks masks{.attn_mask = abs(time - time.unsqueeze(1)) > reach,
                                   .key_padding_mask = padding};

    Tensor x = masked_fill(relu(embed_(videos)), padding.unsqueeze(1), 0);
    x = (x + mix_(x)).transpose(1, 2);
    x = x + attention_(norm1_(x), masks);
    x = x + mlp_(x);
    return masked_fill(head_(x), padding.unsqueeze(2), 0);
  }

 private:
  static constexpr std::int64_t reach = 4;  // Of attention, in moments to either side.

  nn::Child<> embed_, mix_, norm1_;
  nn::Child<nn::MultiheadAttention> attention_;
  nn::Child<> mlp_, head_;
};

}  // namespace examples
