#pragma once

#include "spool/tensor.h"

namespace spool {

enum class Reduction : std::uint8_t { Mean, Sum, None };

struct CrossEntropyOptions {
  Reduction reduction = Reduction::Mean;
  std::int64_t ignore_index = -100;
  Tensor weight;               ///< [C], optional. The mean divides by the targets' total weight.
  double label_smoothing = 0;  ///< The share of each target that is spread over all classes.
};

/// Of logits [N, C] or [N, C, ...] and int64 class numbers [N] or [N, ...]. The mean is over the
/// targets that are not ignored, and is 0 if there are none.
Tensor cross_entropy(TensorArg logits, const Tensor& targets,
                     const CrossEntropyOptions& options = {});

/// As cross_entropy, for inputs that log_softmax has already normalised.
Tensor nll_loss(TensorArg log_probabilities, const Tensor& targets,
                const CrossEntropyOptions& options = {});

// In the losses below, prediction and target must have the same shape: nothing broadcasts.

struct LossOptions {
  Reduction reduction = Reduction::Mean;
};

Tensor mse_loss(TensorArg prediction, const Tensor& target, LossOptions options = {});
Tensor l1_loss(TensorArg prediction, const Tensor& target, LossOptions options = {});

struct SmoothL1Options {
  Reduction reduction = Reduction::Mean;
  double beta = 1;  ///< The loss is quadratic for errors below this, and linear above.
};

Tensor smooth_l1_loss(TensorArg prediction, const Tensor& target, SmoothL1Options options = {});

/// Both weights are optional and broadcast to the logits.
struct BinaryCrossEntropyOptions {
  Reduction reduction = Reduction::Mean;
  Tensor weight;      ///< Scales each element's loss.
  Tensor pos_weight;  ///< Scales the positive targets' part of it.
};

/// Of logits and targets from 0 to 1.
Tensor binary_cross_entropy_with_logits(TensorArg logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options = {});

struct FocalOptions {
  Reduction reduction = Reduction::Mean;
  double alpha =
      0.25;  ///< The weight of positive targets; negative ones get the rest. -1 for none.
  double gamma = 2;
};

/// Binary cross entropy times (1 - p)^gamma, where p is the probability given to the target.
Tensor sigmoid_focal_loss(TensorArg logits, const Tensor& target, FocalOptions options = {});

}  // namespace spool
