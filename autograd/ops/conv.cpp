// Convolution. Its three kernels are each other's derivatives, so all orders come from them.

#include "spool/kernels/conv.h"

#include "sliding.h"

namespace spool {
namespace {

using kernels::Convolution;

Tensor input_grad(const Tensor& dy, const Tensor& w, const Shape& shape, const Convolution& how);
Tensor weight_grad(const Tensor& x, const Tensor& dy, const Shape& shape, const Convolution& how);

Tensor sum_per_channel(const Tensor& dy) {
  Shape others = {0};
  for (int axis = 2; axis < dy.dim(); ++axis) others.push_back(axis);
  return sum(dy, others);
}

Tensor convolve(const Tensor& x, const Tensor& w, const Tensor& bias, const Shape& shape,
                const Convolution& how) {
  Tensor y = new_result(shape, x);
  kernels::conv(y.array(), x.array(), w.array(), array_or_absent(bias), how);
  record(y, {x, w, bias}, {Keep(w).only_for(0), Keep(x).only_for(1)}, [how](Backward& back) {
    // The input's gradient comes last: the input is then free, and it can take that memory.
    if (back.needs(1)) back.give(1, weight_grad(back.saved(1), back.grad(), back.shape(1), how));
    if (back.needs(2)) back.give(2, sum_per_channel(back.grad()));
    if (back.needs(0)) back.give(0, input_grad(back.grad(), back.saved(0), back.shape(0), how));
  });
  return y;
}

Tensor input_grad(const Tensor& dy, const Tensor& w, const Shape& shape, const Convolution& how) {
  Tensor dx = new_result(shape, dy);
  kernels::conv_input_grad(dx.array(), dy.array(), w.array(), how);
  record(dx, {dy, w}, {Keep(w).only_for(0), Keep(dy).only_for(1)}, [how](Backward& back) {
    if (back.needs(0)) back.give(0, convolve(back.grad(), back.saved(0), {}, back.shape(0), how));
    if (back.needs(1)) back.give(1, weight_grad(back.grad(), back.saved(1), back.shape(1), how));
  });
  return dx;
}

Tensor weight_grad(const Tensor& x, const Tensor& dy, const Shape& shape, const Convolution& how) {
  Tensor dw = new_result(shape, x);
  kernels::conv_weight_grad(dw.array(), x.array(), dy.array(), how);
  record(dw, {x, dy}, {Keep(dy).only_for(0), Keep(x).only_for(1)}, [how](Backward& back) {
    if (back.needs(0)) back.give(0, input_grad(back.saved(0), back.grad(), back.shape(0), how));
    if (back.needs(1)) back.give(1, convolve(back.saved(1), back.grad(), {}, back.shape(1), how));
  });
  return dw;
}

void check_operands(const Tensor& x, const Tensor& weight, const Tensor& bias, int spatial_axes,
                    std::int64_t groups, bool transposed) {
  check_same_real_type({{"the input", x}, {"the weight", weight}, {"the bias", bias}});
  if (weight.dim() != spatial_axes + 2) {
    throw ShapeError(fmt::format("{} needs a weight of rank {}, but {} is {}.", op_name(),
                                 spatial_axes + 2, label({"the weight", weight}),
                                 to_string(weight.shape())));
  }
  check_window_option("a group count", groups, 1);
  const std::int64_t first = weight.shape()[0];
  if (first % groups != 0) {
    throw ShapeError(fmt::format("{} cannot divide the {} channels of {} into {} groups.",
                                 op_name(), first, label({"the weight", weight}), groups),
                     {{"fix", "choose a group count that divides both channel counts"}});
  }
  const std::int64_t second = checked_numel({weight.shape()[1], groups});
  const std::int64_t channels = transposed ? first : second;
  check_spatial_rank(x, spatial_axes, channels);
  if (x.shape()[1] != channels) throw_channel_mismatch(x, {"the weight", weight}, channels);
  check_shape({"the bias", bias}, {transposed ? second : first});
}

Tensor conv_nd(int axes, const Tensor& x, const Tensor& weight, const Tensor& bias,
               const ConvNdOptions& options) {
  check_operands(x, weight, bias, axes, options.groups, false);
  const Shape stride = options.stride.for_axes(axes, "stride");
  const Shape dilation = options.dilation.for_axes(axes, "dilation");
  const Shape counts = options.padding.counts.for_axes(axes, "padding");
  Sliding sliding(x.shape());
  for (int axis = 0; axis < axes; ++axis) {
    Padding padding = counts[axis];
    padding.kind = options.padding.kind;
    sliding.add_axis(weight.shape()[axis + 2], stride[axis], dilation[axis], padding);
  }
  return convolve(x, weight, bias, sliding.output(weight.shape()[0]),
                  {sliding.window(), options.groups});
}

}  // namespace

Tensor conv1d(TensorArg x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  const OpScope scope("conv1d", x.where);
  check_operands(*x, weight, bias, 1, options.groups, false);
  Sliding sliding(x->shape());
  sliding.add_axis(weight.shape()[2], options.stride, options.dilation, options.padding);
  return convolve(*x, weight, bias, sliding.output(weight.shape()[0]),
                  {sliding.window(), options.groups});
}

Tensor conv2d(TensorArg x, const Tensor& weight, const Tensor& bias, const ConvNdOptions& options) {
  const OpScope scope("conv2d", x.where);
  return conv_nd(2, *x, weight, bias, options);
}

Tensor conv3d(TensorArg x, const Tensor& weight, const Tensor& bias, const ConvNdOptions& options) {
  const OpScope scope("conv3d", x.where);
  return conv_nd(3, *x, weight, bias, options);
}

Tensor conv_transpose1d(TensorArg x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  const OpScope scope("conv_transpose1d", x.where);
  check_operands(*x, weight, bias, 1, options.groups, true);
  check_window_option("a kernel size", weight.size(2), 1);
  check_window_option("a stride", options.stride, 1);
  check_window_option("a dilation", options.dilation, 1);
  check_window_option("padding", options.padding, 0);
  check_range("output_padding", options.output_padding, 0,
              std::max(options.stride, options.dilation) - 1);

  Convolution how{.groups = options.groups};
  kernels::WindowAxis& axis = how.window.axes[kernels::max_spatial_axes - 1];
  axis = {weight.size(2), options.stride, options.dilation, options.padding};
  const std::int64_t length = checked_numel({x->size(2), axis.stride}) - axis.stride + axis.span() -
                              2 * axis.padding + options.output_padding;
  if (length < 1 || x->size(2) == 0) {
    throw ShapeError(
        fmt::format("conv_transpose1d leaves no output from length {} with padding {}.", x->size(2),
                    axis.padding),
        {{"fix", "use a longer input or less padding"}});
  }
  const Tensor y =
      input_grad(*x, weight, {x->size(0), weight.size(1) * options.groups, length}, how);
  return bias.defined() ? y + bias.unsqueeze(1) : y;
}

}  // namespace spool
