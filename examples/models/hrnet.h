#pragma once

// After Sun et al., "Deep High-Resolution Representation Learning for Human Pose Estimation"
// (2019): a fine and a coarse branch run side by side and exchange what they find.

#include <spool/spool.h>

namespace examples {

using namespace spool;

inline nn::Sequential conv_norm(std::int64_t in, std::int64_t out, std::int64_t kernel,
                                std::int64_t stride = 1) {
  return nn::Sequential(
      nn::Conv2d(in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}),
      nn::BatchNorm2d(out));
}

class HrBlock : public nn::Layer<HrBlock> {
 public:
  explicit HrBlock(std::int64_t width)
      : fine_(child("fine", conv_norm(width, width, 3))),
        coarse_(child("coarse", conv_norm(2 * width, 2 * width, 3))),
        up_(child("up", nn::Sequential(conv_norm(2 * width, width, 1), nn::Upsample(2)))),
        down_(child("down", conv_norm(width, 2 * width, 3, 2))) {}

  std::pair<Tensor, Tensor> forward(Tensor fine, Tensor coarse) const {
    fine = relu(fine + fine_(fine));
    coarse = relu(coarse + coarse_(coarse));
    return {relu(fine + up_(coarse)), relu(coarse + down_(fine))};
  }

 private:
  nn::Child<> fine_, coarse_, up_, down_;
};

/// Images [N, 1, H, W] to a heat map for each joint, [N, joints, H, W].
class HrNet : public nn::Layer<HrNet> {
 public:
  HrNet(std::int64_t width, std::int64_t joints)
      : stem_(child("stem", conv_norm(1, width, 3))),
        branch_(child("branch", conv_norm(width, 2 * width, 3, 2))),
        block_(child("block", HrBlock(width))),
        head_(child("head", nn::Conv2d(3 * width, joints, 1))) {}

  Tensor forward(const Tensor& images) const {
    const Tensor x = relu(stem_(images));
    const auto [fine, coarse] = block_(x, relu(branch_(x)));
    return head_(cat({fine, enlarge_(coarse)}, 1));
  }

 private:
  nn::Child<> stem_, branch_;
  nn::Child<HrBlock> block_;
  nn::Child<> head_;
  nn::Child<> enlarge_ = child("enlarge", nn::Upsample(2));
};

}  // namespace examples
