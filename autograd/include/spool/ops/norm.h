#pragma once

#include "spool/tensor.h"

namespace spool {

/// Normalises each channel of x [N, C, ...]. The other tensors are [C] and optional. Training uses
/// the batch's statistics and moves the running ones towards them; otherwise it uses those.
Tensor batch_norm(TensorArg x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {}, bool training = false,
                  double momentum = 0.1, double eps = 1e-5);

/// Normalises over the last axes of x, which have `normalized_shape`, as do weight and bias.
Tensor layer_norm(TensorArg x, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// Normalises each sample of x [N, C, ...] over each of `groups` runs of channels. Weight and bias
/// are [C].
Tensor group_norm(TensorArg x, std::int64_t groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

}  // namespace spool
