#pragma once

// Pooling, on [batch, channels, length] or with two or three spatial axes.

#include "spool/ops/conv.h"

namespace spool {

struct PoolOptions {
  PerAxis stride = 0;   ///< Zero means the kernel's size.
  PerAxis padding = 0;  ///< On both ends, and at most half the window.
  PerAxis dilation = 1;
  bool ceil_mode = false;  ///< Keeps a last window that hangs over the end.
};

/// The first of equal values gets the gradient, and NaN beats all.
Tensor max_pool1d(TensorArg x, std::int64_t kernel, const PoolOptions& options = {});
Tensor max_pool2d(TensorArg x, const PerAxis& kernel, const PoolOptions& options = {});
Tensor max_pool3d(TensorArg x, const PerAxis& kernel, const PoolOptions& options = {});

struct AvgPoolOptions {
  PerAxis stride = 0;   ///< Zero means the kernel's size.
  PerAxis padding = 0;  ///< Zeros on both ends, which count in the mean.
};

Tensor avg_pool1d(TensorArg x, std::int64_t kernel, const AvgPoolOptions& options = {});
Tensor avg_pool2d(TensorArg x, const PerAxis& kernel, const AvgPoolOptions& options = {});
Tensor avg_pool3d(TensorArg x, const PerAxis& kernel, const AvgPoolOptions& options = {});

/// The means of `length` windows that cover the input evenly.
Tensor adaptive_avg_pool1d(TensorArg x, std::int64_t length);
Tensor adaptive_avg_pool2d(TensorArg x, const PerAxis& size);
Tensor adaptive_avg_pool3d(TensorArg x, const PerAxis& size);

}  // namespace spool
