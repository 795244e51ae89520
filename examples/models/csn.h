#pragma once

// After Tran et al., "Video Classification with Channel-Separated Convolutional Networks" (2019):
// 1x1x1 convolutions mix the channels, and depthwise ones mix space and time.

#include <spool/spool.h>

namespace examples {

using namespace spool;

/// Clips [N, 1, T, H, W] to class scores [N, classes].
struct Csn : nn::Layer<Csn> {
  Csn(std::int64_t width, std::int64_t classes)
      : stem(child("stem", nn::Sequential(nn::Conv3d(1, width, 3, {.padding = 1, .bias = false}),
                                          nn::BatchNorm3d(width), nn::ReLU(), nn::MaxPool3d(2)))),
        block(child(
            "block",
            nn::Sequential(
                nn::Conv3d(width, width, 1, {.bias = false}), nn::BatchNorm3d(width), nn::ReLU(),
                nn::Conv3d(width, width, 3, {.padding = 1, .groups = width, .bias = false}),
                nn::BatchNorm3d(width)))),
        pool(child("pool", nn::Sequential(nn::AdaptiveAvgPool3d(1), nn::Flatten()))),
        head(child("head", nn::Linear(width, classes))) {}

  Tensor forward(const Tensor& clips) const {
    const Tensor x = stem(clips);
    return head(pool(relu(x + block(x))));
  }

  nn::Child<> stem, block, pool, head;
};

}  // namespace examples
