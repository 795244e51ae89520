#pragma once

// Layers that resize the spatial axes of [N, C, ...]. A size is one number, or one for each axis.

#include "spool/nn/layer.h"
#include "spool/ops/interpolate.h"
#include "spool/ops/pool.h"

namespace spool::nn {

template <int Axes>
class MaxPool : public BuiltIn<MaxPool<Axes>> {
 public:
  explicit MaxPool(const PerAxis& kernel_size, const PoolOptions& options = {},
                   Where where = Where::current());
  Tensor forward(const Tensor& x) const;

 private:
  Shape kernel_size_;
  PoolOptions options_;
};

template <int Axes>
class AvgPool : public BuiltIn<AvgPool<Axes>> {
 public:
  explicit AvgPool(const PerAxis& kernel_size, const AvgPoolOptions& options = {},
                   Where where = Where::current());
  Tensor forward(const Tensor& x) const;

 private:
  Shape kernel_size_;
  AvgPoolOptions options_;
};

template <int Axes>
class AdaptiveAvgPool : public BuiltIn<AdaptiveAvgPool<Axes>> {
 public:
  explicit AdaptiveAvgPool(const PerAxis& output_size, Where where = Where::current());
  Tensor forward(const Tensor& x) const;

 private:
  Shape output_size_;
};

using MaxPool1d = MaxPool<1>;
using MaxPool2d = MaxPool<2>;
using MaxPool3d = MaxPool<3>;
using AvgPool1d = AvgPool<1>;
using AvgPool2d = AvgPool<2>;
using AvgPool3d = AvgPool<3>;
using AdaptiveAvgPool1d = AdaptiveAvgPool<1>;
using AdaptiveAvgPool2d = AdaptiveAvgPool<2>;
using AdaptiveAvgPool3d = AdaptiveAvgPool<3>;

/// Makes each spatial axis `scale_factor` times as long.
class Upsample : public BuiltIn<Upsample> {
 public:
  explicit Upsample(std::int64_t scale_factor, InterpolateOptions options = {},
                    Where where = Where::current());
  Tensor forward(const Tensor& x) const;

 private:
  std::int64_t scale_factor_;
  InterpolateOptions options_;
};

}  // namespace spool::nn
