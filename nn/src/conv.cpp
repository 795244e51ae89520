#include "spool/nn/conv.h"

#include <fmt/core.h>

#include "setup.h"

namespace spool::nn {
namespace {

/// Checks a layer's sizes, and returns them as description() shows them.
std::string check_sizes(int axes, std::int64_t in_channels, std::int64_t out_channels,
                        const PerAxis& kernel_size, const ConvNdOptions& options) {
  detail::check_at_least("in_channels", in_channels);
  detail::check_at_least("out_channels", out_channels);
  detail::check_divides("groups", options.groups, "in_channels", in_channels);
  detail::check_divides("groups", options.groups, "out_channels", out_channels);
  const Shape kernel = detail::checked_sizes("kernel_size", kernel_size, axes);
  std::string text = fmt::format("{}, {}, {}", in_channels, out_channels, detail::brief(kernel));
  const auto add = [&](const char* name, const PerAxis& given, int count, std::int64_t least) {
    const std::string value = detail::brief(detail::checked_sizes(name, given, count, least));
    if (value != std::to_string(least)) text += fmt::format(", {}={}", name, value);
  };
  add("stride", options.stride, axes, 1);
  add("padding", options.padding.counts, std::max(axes, 2), 0);  // One axis has two ends.
  if (options.padding.kind == Padding::same) text += ", padding=same";
  if (options.padding.kind == Padding::causal) text += ", padding=causal";
  add("dilation", options.dilation, axes, 1);
  add("groups", options.groups, 1, 1);
  return text;
}

/// A weight of `shape`, and a bias if `bias_size` is not zero.
std::pair<Tensor, Tensor> initial_weights(const Shape& shape, std::int64_t bias_size) {
  const std::int64_t fan_in = checked_numel(shape) / shape[0];
  const Tensor weight = detail::default_weights(shape, fan_in);
  return {weight, bias_size > 0 ? detail::default_weights({bias_size}, fan_in) : Tensor()};
}

}  // namespace

Conv1d::Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
               const Conv1dOptions& options, Where where)
    : options_{options.stride, options.padding, options.dilation, options.groups} {
  const OpScope scope("Conv1d", where);
  PaddingNd ends{options.padding.left, options.padding.right};
  ends.kind = options.padding.kind;
  describe(check_sizes(1, in_channels, out_channels, kernel_size,
                       {options.stride, ends, options.dilation, options.groups}));
  const auto [weight, bias] = initial_weights(
      {out_channels, in_channels / options.groups, kernel_size}, options.bias ? out_channels : 0);
  add_weights(weight, bias);
}

Tensor Conv1d::forward(const Tensor& x) const { return conv1d(x, weight(), bias(), options_); }

template <int Axes>
Conv<Axes>::Conv(std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel_size,
                 const ConvLayerOptions& options, Where where)
    : options_{options.stride, options.padding, options.dilation, options.groups} {
  const OpScope scope(Axes == 2 ? "Conv2d" : "Conv3d", where);
  this->describe(check_sizes(Axes, in_channels, out_channels, kernel_size, options_));
  Shape shape = kernel_size.for_axes(Axes, "kernel_size");
  shape.insert(0, in_channels / options.groups);
  shape.insert(0, out_channels);
  const auto [weight, bias] = initial_weights(shape, options.bias ? out_channels : 0);
  this->add_weights(weight, bias);
}

template <int Axes>
Tensor Conv<Axes>::forward(const Tensor& x) const {
  return (Axes == 2 ? conv2d : conv3d)(x, this->weight(), this->bias(), options_);
}

template class Conv<2>;
template class Conv<3>;

ConvTranspose1d::ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels,
                                 std::int64_t kernel_size, const ConvTranspose1dOptions& options,
                                 Where where)
    : options_{options.stride, options.padding, options.output_padding, options.dilation,
               options.groups} {
  const OpScope scope("ConvTranspose1d", where);
  describe(check_sizes(1, in_channels, out_channels, kernel_size,
                       {options.stride, options.padding, options.dilation, options.groups}));
  const auto [weight, bias] = initial_weights(
      {in_channels, out_channels / options.groups, kernel_size}, options.bias ? out_channels : 0);
  add_weights(weight, bias);
}

Tensor ConvTranspose1d::forward(const Tensor& x) const {
  return conv_transpose1d(x, weight(), bias(), options_);
}

}  // namespace spool::nn
