#pragma once

#include <concepts>

#include "spool/nn/layer.h"

namespace spool::nn {

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
};

/// Normalises each channel of [N, C, ...], which has `Axes` spatial axes. 1d takes [N, C] too.
template <int Axes>
class BatchNorm : public Weighted<BatchNorm<Axes>> {
 public:
  explicit BatchNorm(std::int64_t num_features, const BatchNormOptions& options = {},
                     Where where = Where::current());
  const Tensor& running_mean() const { return this->tensor_at(2); }
  const Tensor& running_var() const { return this->tensor_at(3); }
  Tensor forward(const Tensor& x) const;

 private:
  BatchNormOptions options_;
};

using BatchNorm1d = BatchNorm<1>;
using BatchNorm2d = BatchNorm<2>;
using BatchNorm3d = BatchNorm<3>;

struct NormOptions {
  double eps = 1e-5;
  bool affine = true;
};

/// Normalises over the last axes, which have `normalized_shape`.
class LayerNorm : public Weighted<LayerNorm> {
 public:
  explicit LayerNorm(const Shape& normalized_shape, NormOptions options = {},
                     Where where = Where::current());
  template <std::integral T>
  explicit LayerNorm(T size, NormOptions options = {}, Where where = Where::current())
      : LayerNorm(Shape{static_cast<std::int64_t>(size)}, options, where) {}
  Tensor forward(const Tensor& x) const;

 private:
  Shape shape_;
  double eps_;
};

/// Normalises each sample of [N, C, ...] within groups of channels.
class GroupNorm : public Weighted<GroupNorm> {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels, NormOptions options = {},
            Where where = Where::current());
  Tensor forward(const Tensor& x) const;

 private:
  std::int64_t groups_;
  double eps_;
};

namespace detail {
void apply_weight_norm(const Module& layer, Where where);
}

/// Replaces a layer's weight by a length, "weight_g", and a direction, "weight_v", for each index
/// of its first axis. Returns the layer, whose weight() is then computed and throws on a write.
template <class T>
T weight_norm(const Weighted<T>& layer, Where where = Where::current()) {
  detail::apply_weight_norm(layer, where);
  return static_cast<const T&>(layer);
}

}  // namespace spool::nn
