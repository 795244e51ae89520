#pragma once

// The temporal convolutional network of Bai, Kolter and Koltun (2018).

#include <spool/spool.h>

namespace examples {

using namespace spool;

class TemporalBlock : public nn::Layer<TemporalBlock> {
 public:
  TemporalBlock(std::int64_t in, std::int64_t out, std::int64_t kernel, std::int64_t dilation,
                double dropout)
      : net_(child("net", nn::Sequential())),
        shortcut_(child("shortcut", in == out ? nn::Module(nn::Identity())
                                              : nn::Module(nn::Conv1d(in, out, 1)))) {
    for (const std::int64_t channels : {in, out}) {
      net_->add(nn::weight_norm(
          nn::Conv1d(channels, out, kernel, {.padding = "causal", .dilation = dilation})));
      net_->add(nn::ReLU());
      net_->add(nn::Dropout(dropout));
    }
  }

  Tensor forward(const Tensor& x) const { return relu(net_(x) + shortcut_(x)); }

 private:
  nn::Child<nn::Sequential> net_;
  nn::Child<> shortcut_;
};

/// [N, channels, L] to one number for each sample, read off the last position.
class Tcn : public nn::Layer<Tcn> {
 public:
  Tcn(std::int64_t channels, std::int64_t width, int levels, std::int64_t kernel, double dropout)
      : blocks_(child("blocks", nn::Sequential())), head_(child("head", nn::Linear(width, 1))) {
    for (int level = 0; level < levels; ++level) {
      blocks_->add(
          TemporalBlock(level == 0 ? channels : width, width, kernel, 1 << level, dropout));
    }
  }

  Tensor forward(const Tensor& x) const { return head_(blocks_(x).select(2, -1)); }

 private:
  nn::Child<nn::Sequential> blocks_;
  nn::Child<> head_;
};

}  // namespace examples
