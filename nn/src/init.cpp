#include "spool/nn/init.h"

#include <fmt/core.h>

#include <cmath>

#include "spool/ops/create.h"
#include "spool/ops/elementwise.h"

namespace spool::nn::init {
namespace {

double fan(const Tensor& weight, Fan mode) {
  const Shape& shape = weight.shape();
  if (shape.rank() < 2) {
    throw ShapeError(fmt::format("a weight needs the axes [out, in, ...], but this one is {}.",
                                 to_string(shape)));
  }
  const std::int64_t window = Shape(shape.begin() + 2, shape.end()).numel();
  return static_cast<double>(std::max<std::int64_t>(1, shape[mode == Fan::In ? 1 : 0] * window));
}

double xavier_std(const Tensor& weight, double gain) {
  return gain * std::sqrt(2 / (fan(weight, Fan::In) + fan(weight, Fan::Out)));
}

double kaiming_std(const Tensor& weight, KaimingOptions options) {
  const double slope = options.negative_slope;
  return std::sqrt(2 / ((1 + slope * slope) * fan(weight, options.mode)));
}

Tensor uniform_with_std(const Tensor& weight, double std) {
  return uniform_(weight, -std::sqrt(3.0) * std, std::sqrt(3.0) * std);
}

}  // namespace

Tensor constant_(TensorArg tensor, double value) {
  const OpScope scope("constant_", tensor.where);
  const NoGrad no_grad;
  return tensor->fill_(value);
}

Tensor uniform_(TensorArg tensor, double low, double high) {
  const OpScope scope("uniform_", tensor.where);
  if (!(low <= high)) throw ValueError(fmt::format("low ({}) is above high ({}).", low, high));
  const NoGrad no_grad;
  return tensor->copy_(rand_like(tensor) * (high - low) + low);
}

Tensor normal_(TensorArg tensor, double mean, double std) {
  const OpScope scope("normal_", tensor.where);
  if (!(std >= 0)) throw ValueError(fmt::format("std must be at least 0, but is {}.", std));
  const NoGrad no_grad;
  return tensor->copy_(randn_like(tensor) * std + mean);
}

Tensor xavier_uniform_(TensorArg weight, double gain) {
  const OpScope scope("xavier_uniform_", weight.where);
  return uniform_with_std(*weight, xavier_std(*weight, gain));
}

Tensor xavier_normal_(TensorArg weight, double gain) {
  const OpScope scope("xavier_normal_", weight.where);
  return normal_(weight, 0, xavier_std(*weight, gain));
}

Tensor kaiming_uniform_(TensorArg weight, KaimingOptions options) {
  const OpScope scope("kaiming_uniform_", weight.where);
  return uniform_with_std(*weight, kaiming_std(*weight, options));
}

Tensor kaiming_normal_(TensorArg weight, KaimingOptions options) {
  const OpScope scope("kaiming_normal_", weight.where);
  return normal_(weight, 0, kaiming_std(*weight, options));
}

}  // namespace spool::nn::init
