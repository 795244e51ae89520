// Resizing, one axis at a time.

#include "resample.h"
#include "sliding.h"

namespace spool {
namespace {

Tensor resize(const Tensor& x, int axis, std::int64_t size, InterpolateOptions options) {
  const std::int64_t length = x.size(axis);
  check_window_option("an input length", length, 1);
  const auto linear =
      options.align_corners ? Resampling::Kind::LinearAligned : Resampling::Kind::Linear;
  const bool is_linear = options.mode == Interpolation::Linear;
  return resample(x, {is_linear ? linear : Resampling::Kind::Nearest, axis, length, size});
}

}  // namespace

Tensor resample(const Tensor& x, const Resampling& how) {
  Shape shape = x.shape();
  shape[how.axis] = how.transposed != 0 ? how.from : how.to;
  Tensor y = new_result(shape, x);
  if (x.numel() == 0) {
    kernels::fill(y.array(), 0);
  } else {
    submit(kernels::resample_kernel, {&x.array()}, {&y.array()}, how);
  }
  Resampling back_again = how;
  back_again.transposed = 1 - how.transposed;
  record(y, {x}, [back_again](Backward& back) { back.give(0, resample(back.grad(), back_again)); });
  return y;
}

Tensor interpolate(TensorArg x, const PerAxis& size, InterpolateOptions options) {
  const OpScope scope("interpolate", x.where);
  check_spatial_rank(*x, std::clamp(x->dim() - 2, 1, kernels::max_spatial_axes));
  const bool is_linear = options.mode == Interpolation::Linear;
  if (is_linear) check_floating({"the input", *x});
  if (options.align_corners && !is_linear) {
    throw ValueError("interpolate takes align_corners only with Interpolation::Linear.");
  }
  const Shape sizes = size.for_axes(x->dim() - 2, "size");
  Tensor y = *x;
  for (int axis = x->dim() - 1; axis >= 2; --axis) {
    const std::int64_t wanted = sizes[axis - 2];
    check_window_option("a size", wanted, 1);
    if (x->size(axis) == 0) {
      throw ShapeError(
          fmt::format("interpolate has no samples on axis {} of {}.", axis, to_string(x->shape())));
    }
    if (wanted == x->size(axis)) continue;
    y = resize(y, axis, wanted, options);
  }
  return y.is(*x) ? y.clone() : y;
}

}  // namespace spool
