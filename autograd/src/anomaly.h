#pragma once

// The checks of DetectAnomaly.

#include "spool/autograd/record.h"

namespace spool::autograd {

void check_results_for_nan(Results results, std::span<const Source> sources);

/// `what` is the gradient's name in the message. An infinity is often the real cause of a later
/// NaN, so the op that gives a pass its first one goes into `infinity_from`.
void check_gradient_for_nan(const Tensor& gradient, const std::string& what, Origin& infinity_from);

}  // namespace spool::autograd
