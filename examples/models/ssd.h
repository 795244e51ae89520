#pragma once

// After Liu et al., "SSD: Single Shot MultiBox Detector" (2016): each cell of several feature maps
// predicts a box and a class for each of its anchors.

#include <spool/spool.h>

namespace examples {

using namespace spool;

/// Images [N, 1, H, W] to [N, anchors, 4 + classes]: a box's offsets, then the class scores. The
/// anchors are those of the cells at a quarter of the image's size, row by row, then at an eighth.
class Ssd : public nn::Layer<Ssd> {
 public:
  Ssd(std::int64_t width, std::int64_t classes, std::int64_t anchors_per_cell)
      : outputs_(4 + classes) {
    stages_->add(nn::Sequential(nn::Conv2d(1, width, 3, {.padding = 1}), nn::ReLU(),
                                nn::MaxPool2d(2), nn::Conv2d(width, width, 3, {.padding = 1}),
                                nn::ReLU(), nn::MaxPool2d(2)));
    stages_->add(
        nn::Sequential(nn::Conv2d(width, width, 3, {.stride = 2, .padding = 1}), nn::ReLU()));
    for (std::size_t stage = 0; stage < stages_->size(); ++stage) {
      heads_->add(nn::Conv2d(width, anchors_per_cell * outputs_, 3, {.padding = 1}));
    }
  }

  Tensor forward(Tensor x) const {
    std::vector<Tensor> predictions;
    for (std::int64_t stage = 0; stage < std::ssize(*stages_); ++stage) {
      x = (*stages_)[stage](x);
      const Tensor cells = (*heads_)[stage](x).permute({0, 2, 3, 1}).flatten(1);
      predictions.push_back(cells.reshape({x.size(0), cells.size(1) / outputs_, outputs_}));
    }
    return cat(predictions, 1);
  }

 private:
  std::int64_t outputs_;
  nn::Child<nn::ModuleList> stages_ = child("stages", nn::ModuleList());
  nn::Child<nn::ModuleList> heads_ = child("heads", nn::ModuleList());
};

}  // namespace examples
