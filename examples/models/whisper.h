#pragma once

// The encoder of Whisper (Radford et al., 2022), with the names of its published checkpoints.

#include <spool/spool.h>

namespace examples {

using namespace spool;

/// The defaults are those of whisper-tiny.
struct WhisperSizes {
  std::int64_t mel_bins = 80;
  std::int64_t positions = 1500;
  std::int64_t width = 384;
  std::int64_t heads = 6;
  std::int64_t layers = 4;
};

class WhisperAttention : public nn::Layer<WhisperAttention> {
 public:
  WhisperAttention(std::int64_t width, std::int64_t heads)
      : heads_(heads),
        key_(child("k_proj", nn::Linear(width, width, {.bias = false}))),
        value_(child("v_proj", nn::Linear(width, width))),
        query_(child("q_proj", nn::Linear(width, width))),
        out_(child("out_proj", nn::Linear(width, width))) {}

  Tensor forward(const Tensor& x) const {
    return out_(nn::attention(query_(x), key_(x), value_(x), heads_));
  }

 private:
  std::int64_t heads_;
  nn::Child<> key_, value_, query_, out_;
};

class WhisperLayer : public nn::Layer<WhisperLayer> {
 public:
  WhisperLayer(std::int64_t width, std::int64_t heads)
      : attention_(child("self_attn", WhisperAttention(width, heads))),
        norm1_(child("self_attn_layer_norm", nn::LayerNorm(width))),
        fc1_(child("fc1", nn::Linear(width, 4 * width))),
        fc2_(child("fc2", nn::Linear(4 * width, width))),
        norm2_(child("final_layer_norm", nn::LayerNorm(width))) {}

  Tensor forward(Tensor x) const {
    x = x + attention_(norm1_(x));
    return x + fc2_(gelu(fc1_(norm2_(x))));
  }

 private:
  nn::Child<> attention_, norm1_, fc1_, fc2_, norm2_;
};

/// Log-mel features [N, mel_bins, 2 * positions] to [N, positions, width].
class WhisperEncoder : public nn::Layer<WhisperEncoder> {
 public:
  explicit WhisperEncoder(const WhisperSizes& sizes = {})
      : conv1_(child("conv1", nn::Conv1d(sizes.mel_bins, sizes.width, 3, {.padding = 1}))),
        conv2_(
            child("conv2", nn::Conv1d(sizes.width, sizes.width, 3, {.stride = 2, .padding = 1}))),
        positions_(child("embed_positions", nn::Embedding(sizes.positions, sizes.width))),
        layers_(child("layers", nn::Sequential())),
        norm_(child("layer_norm", nn::LayerNorm(sizes.width))) {
    for (std::int64_t layer = 0; layer < sizes.layers; ++layer) {
      layers_->add(WhisperLayer(sizes.width, sizes.heads));
    }
  }

  Tensor forward(const Tensor& features) const {
    const Tensor x = gelu(conv2_(gelu(conv1_(features))));
    return norm_(layers_(x.transpose(1, 2) + positions_->weight()));
  }

 private:
  nn::Child<> conv1_, conv2_;
  nn::Child<nn::Embedding> positions_;
  nn::Child<nn::Sequential> layers_;
  nn::Child<> norm_;
};

}  // namespace examples
