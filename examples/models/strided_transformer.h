#pragma once

// After Li et al., "Exploiting Temporal Contexts with Strided Transformer for 3D Human Pose
// Estimation" (2022): strided convolutions shrink a sequence of 2-D poses to one 3-D pose.

#include <spool/spool.h>

namespace examples {

using namespace spool;

/// [N, L, width] to [N, L / 3, width].
class StridedLayer : public nn::Layer<StridedLayer> {
 public:
  StridedLayer(std::int64_t length, std::int64_t width, double dropout)
      : position_(parameter("position", 0.02 * randn({length, width}))),
        norm1_(child("norm1", nn::LayerNorm(width))),
        attention_(child("attention", nn::MultiheadAttention(width, 2, {.dropout = dropout}))),
        norm2_(child("norm2", nn::LayerNorm(width))),
        shrink_(child("shrink", nn::Sequential(nn::Conv1d(width, 2 * width, 1), nn::ReLU(),
                                               nn::Dropout(dropout),
                                               nn::Conv1d(2 * width, width, 3, {.stride = 3})))) {}

  Tensor forward(Tensor x) const {
    x = x + position_();
    x = x + attention_(norm1_(x));
    const Tensor shrunk = shrink_(norm2_(x).transpose(1, 2));
    return (max_pool1d(x.transpose(1, 2), 3) + shrunk).transpose(1, 2);
  }

 private:
  nn::Parameter position_;
  nn::Child<> norm1_, attention_, norm2_, shrink_;
};

/// Nine frames of 2-D joints, [N, 9, 2 * joints], to the middle frame's 3-D ones, [N, 3 * joints].
/// The refiner corrects the estimate with that frame's 2-D joints in view.
class PoseLifter : public nn::Layer<PoseLifter> {
 public:
  PoseLifter(std::int64_t joints, std::int64_t width, double dropout)
      : lift_(child("lift",
                    nn::Sequential(nn::Linear(2 * joints, width), StridedLayer(9, width, dropout),
                                   StridedLayer(3, width, dropout), nn::Flatten(),
                                   nn::Linear(width, 3 * joints)))),
        // The dropout must not be in place: relu's backward needs the values that it would erase.
        refine_(child("refine",
                      nn::Sequential(nn::Linear(5 * joints, 4 * width), nn::ReLU(),
                                     nn::Dropout(dropout), nn::Linear(4 * width, 3 * joints)))) {}

  Tensor forward(const Tensor& frames) const {
    const Tensor pose = lift_(frames);
    return pose + refine_(cat({pose, frames.select(1, 4)}, 1));
  }

 private:
  nn::Child<> lift_, refine_;
};

}  // namespace examples
