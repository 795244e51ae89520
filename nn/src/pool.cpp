#include "spool/nn/pool.h"

#include "setup.h"

namespace spool::nn {

template <int Axes>
MaxPool<Axes>::MaxPool(const PerAxis& kernel_size, const PoolOptions& options, Where where)
    : options_(options) {
  const OpScope scope("MaxPool", where);
  kernel_size_ = detail::checked_sizes("kernel_size", kernel_size, Axes);
  this->describe(detail::brief(kernel_size_));
}

template <int Axes>
Tensor MaxPool<Axes>::forward(const Tensor& x) const {
  if (Axes == 1) return max_pool1d(x, kernel_size_[0], options_);
  return (Axes == 2 ? max_pool2d : max_pool3d)(x, kernel_size_, options_);
}

template class MaxPool<1>;
template class MaxPool<2>;
template class MaxPool<3>;

template <int Axes>
AvgPool<Axes>::AvgPool(const PerAxis& kernel_size, const AvgPoolOptions& options, Where where)
    : options_(options) {
  const OpScope scope("AvgPool", where);
  kernel_size_ = detail::checked_sizes("kernel_size", kernel_size, Axes);
  this->describe(detail::brief(kernel_size_));
}

template <int Axes>
Tensor AvgPool<Axes>::forward(const Tensor& x) const {
  if (Axes == 1) return avg_pool1d(x, kernel_size_[0], options_);
  return (Axes == 2 ? avg_pool2d : avg_pool3d)(x, kernel_size_, options_);
}

template class AvgPool<1>;
template class AvgPool<2>;
template class AvgPool<3>;

template <int Axes>
AdaptiveAvgPool<Axes>::AdaptiveAvgPool(const PerAxis& output_size, Where where) {
  const OpScope scope("AdaptiveAvgPool", where);
  output_size_ = detail::checked_sizes("output_size", output_size, Axes);
  this->describe(detail::brief(output_size_));
}

template <int Axes>
Tensor AdaptiveAvgPool<Axes>::forward(const Tensor& x) const {
  if (Axes == 1) return adaptive_avg_pool1d(x, output_size_[0]);
  return (Axes == 2 ? adaptive_avg_pool2d : adaptive_avg_pool3d)(x, output_size_);
}

template class AdaptiveAvgPool<1>;
template class AdaptiveAvgPool<2>;
template class AdaptiveAvgPool<3>;

Upsample::Upsample(std::int64_t scale_factor, InterpolateOptions options, Where where)
    : scale_factor_(scale_factor), options_(options) {
  const OpScope scope("Upsample", where);
  detail::check_at_least("scale_factor", scale_factor);
  describe(std::to_string(scale_factor));
}

Tensor Upsample::forward(const Tensor& x) const {
  Shape size;
  for (int axis = 2; axis < x.dim(); ++axis) {
    size.push_back(checked_numel({x.size(axis), scale_factor_}));
  }
  return interpolate(x, size, options_);
}

}  // namespace spool::nn
