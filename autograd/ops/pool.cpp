// Pooling.

#include "spool/kernels/pool.h"

#include <limits>

#include "resample.h"
#include "sliding.h"

namespace spool {
namespace {

Sliding checked_window(int axes, const Tensor& x, const PerAxis& kernel,
                       const PoolOptions& options) {
  check_same_real_type({{"the input", x}});
  check_spatial_rank(x, axes);
  const Shape size = kernel.for_axes(axes, "kernel");
  const Shape stride = options.stride.for_axes(axes, "stride");
  const Shape padding = options.padding.for_axes(axes, "padding");
  const Shape dilation = options.dilation.for_axes(axes, "dilation");
  Sliding sliding(x.shape());
  for (int axis = 0; axis < axes; ++axis) {
    sliding.add_axis(size[axis], stride[axis] == 0 ? size[axis] : stride[axis], dilation[axis],
                     padding[axis], options.ceil_mode);
    check_range("padding", padding[axis], 0, size[axis] >> 1);
  }
  return sliding;
}

// Sends each window's gradient to its winner.
Tensor unpool(const Tensor& dy, const Tensor& winners, const Shape& shape,
              const kernels::Window& window) {
  Tensor dx = new_result(shape, dy);
  kernels::max_pool_grad(dx.array(), dy.array(), winners.array(), window);
  record(dx, {dy}, {winners}, [](Backward& back) {
    const Tensor index = back.saved(0).flatten(2).to(DType::Int64);
    const Tensor picked = gather(back.grad().flatten(2), 2, clamp(index, 0));
    back.give(0, where(index >= 0, picked, 0).reshape(back.shape(0)));
  });
  return dx;
}

Tensor max_pool(int axes, const Tensor& x, const PerAxis& kernel, const PoolOptions& options) {
  const Sliding sliding = checked_window(axes, x, kernel, options);
  if (Shape(x.shape().begin() + 2, x.shape().end()).numel() >
      std::numeric_limits<std::int32_t>::max()) {
    throw ShapeError(fmt::format("{} takes under 2^31 positions in a channel, but got {}.",
                                 op_name(), to_string(x.shape())));
  }
  Tensor y = new_result(sliding.output(x.shape()[1]), x);
  const Tensor winners(Array::empty(y.shape(), DType::Int32, x.device()));
  kernels::max_pool(y.array(), winners.array(), x.array(), sliding.window());
  record(y, {x}, {winners}, [window = sliding.window()](Backward& back) {
    back.give(0, unpool(back.grad(), back.saved(0), back.shape(0), window));
  });
  return y;
}

Tensor avg_pool(int axes, const Tensor& x, const PerAxis& kernel, const AvgPoolOptions& options) {
  const Sliding sliding = checked_window(axes, x, kernel, {options.stride, options.padding});
  const Shape shape = sliding.output(x.size(1));
  Tensor y = x;
  for (int axis = 2; axis < x.dim(); ++axis) {
    const kernels::WindowAxis& window = std::end(sliding.window().axes)[axis - x.dim()];
    if (window.size == 1 && window.stride == 1) continue;
    y = resample(y, {Resampling::Kind::Windows, axis, x.size(axis), shape[axis], window.size,
                     window.stride, window.padding});
  }
  return y.is(x) ? y.clone() : y;
}

Tensor adaptive_means(const Tensor& x, int axis, std::int64_t count) {
  if (count == 1) return mean(x, axis, true);
  check_window_option("an input length", x.size(axis), 1);
  return resample(x, {Resampling::Kind::Adaptive, axis, x.size(axis), count});
}

Tensor adaptive_avg_pool(int axes, const Tensor& x, const PerAxis& size) {
  check_floating({"the input", x});
  check_spatial_rank(x, axes);
  const Shape counts = size.for_axes(axes, "output size");
  Tensor y = x;
  for (int axis = 2; axis < x.dim(); ++axis) {
    check_window_option("an output size", counts[axis - 2], 1);
    if (x.shape()[axis] == 0) {
      throw ShapeError(fmt::format("{} has nothing to average on axis {} of {}.", op_name(), axis,
                                   to_string(x.shape())));
    }
    y = adaptive_means(y, axis, counts[axis - 2]);
  }
  return y;
}

}  // namespace

Tensor max_pool1d(TensorArg x, std::int64_t kernel, const PoolOptions& options) {
  const OpScope scope("max_pool1d", x.where);
  return max_pool(1, *x, kernel, options);
}

Tensor max_pool2d(TensorArg x, const PerAxis& kernel, const PoolOptions& options) {
  const OpScope scope("max_pool2d", x.where);
  return max_pool(2, *x, kernel, options);
}

Tensor max_pool3d(TensorArg x, const PerAxis& kernel, const PoolOptions& options) {
  const OpScope scope("max_pool3d", x.where);
  return max_pool(3, *x, kernel, options);
}

Tensor avg_pool1d(TensorArg x, std::int64_t kernel, const AvgPoolOptions& options) {
  const OpScope scope("avg_pool1d", x.where);
  return avg_pool(1, *x, kernel, options);
}

Tensor avg_pool2d(TensorArg x, const PerAxis& kernel, const AvgPoolOptions& options) {
  const OpScope scope("avg_pool2d", x.where);
  return avg_pool(2, *x, kernel, options);
}

Tensor avg_pool3d(TensorArg x, const PerAxis& kernel, const AvgPoolOptions& options) {
  const OpScope scope("avg_pool3d", x.where);
  return avg_pool(3, *x, kernel, options);
}

Tensor adaptive_avg_pool1d(TensorArg x, std::int64_t length) {
  const OpScope scope("adaptive_avg_pool1d", x.where);
  return adaptive_avg_pool(1, *x, length);
}

Tensor adaptive_avg_pool2d(TensorArg x, const PerAxis& size) {
  const OpScope scope("adaptive_avg_pool2d", x.where);
  return adaptive_avg_pool(2, *x, size);
}

Tensor adaptive_avg_pool3d(TensorArg x, const PerAxis& size) {
  const OpScope scope("adaptive_avg_pool3d", x.where);
  return adaptive_avg_pool(3, *x, size);
}

}  // namespace spool
