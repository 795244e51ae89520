#pragma once

// Limits on gradients. Neither waits for the device.

#include "spool/tensor.h"

namespace spool::optim {

/// Scales all gradients alike, so that their joint 2-norm is at most `max_norm`. Returns the norm
/// that they had.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm,
                       Where where = Where::current());

/// Limits each element of each gradient to [-limit, limit].
void clip_grad_value_(const std::vector<Tensor>& parameters, double limit,
                      Where where = Where::current());

}  // namespace spool::optim
