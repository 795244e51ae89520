#pragma once

#include "op.h"
#include "spool/kernels/resample.h"

namespace spool {

using kernels::Resampling;

/// The one differentiable op behind interpolation, average pools and flip.
Tensor resample(const Tensor& x, const Resampling& how);

}  // namespace spool
