#pragma once

// What batch, layer and group norm share: one op over different axes, and its derivatives.

#include "moments.h"

namespace spool {

/// Gives each group of x the mean `bias` and the deviation `weight`, which default to 0 and 1.
Tensor standardize(const Tensor& x, const Moments& moments, const Tensor& weight,
                   const Tensor& bias, double eps);

struct StandardizedChannels {
  Tensor y;
  Array statistics;  ///< With the rows of kernels::BatchStatistics.
};

/// The same for each channel of x, by kernels::batch_norm_kernel.
StandardizedChannels standardize_channels(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                          double eps);

/// One row of `statistics`, as [C].
Array get_statistic(const Array& statistics, int row);

/// Layer and group norm, of x seen as [N, groups, channels, points]. Those groups are contiguous,
/// so a back end may have a kernel for them.
Tensor normalize_groups(const Tensor& x, const Shape& sizes, const Tensor& weight,
                        const Tensor& bias, double eps);

/// Applies those of the two that are defined, in that shape.
Tensor scale_and_shift(Tensor x, const Tensor& weight, const Tensor& bias, const Shape& shape);

}  // namespace spool
