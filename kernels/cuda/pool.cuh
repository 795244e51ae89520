#pragma once

#include "spool/kernels/pool.h"

#include <cmath>

#include "cuda/platform.h"
#include "cuda/pool_rows.h"
#include "cuda/running_maximum.cuh"
#include "cuda/walk.h"
#include "spool/gpu.h"
#include "spool/kernels/convert.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::WindowAxis;

// A thread for each element written. The last three tracks are its spatial coordinates.
enum Track { X, Y, Winners, Depth, Height, Width, track_count };

struct Pooling {
  Walk<track_count> walk;
  kernels::Window window;
  std::int64_t x_sizes[3], y_sizes[3];
  std::int64_t x_strides[3], y_strides[3], winner_strides[3];
};

Pooling describe(const Launch& call, Operand x, Operand y, Operand winners, bool writes_x) {
  for (Operand* operand : {&x, &y, &winners}) *operand = kernels::with_three_spatial_axes(*operand);
  Pooling how{.window = call.attributes<kernels::Window>()};
  const Shape& written = writes_x ? x.shape : y.shape;
  for (int axis = 4; axis >= 0; --axis) {
    Walk<track_count>::Offsets steps = {x.strides[axis], y.strides[axis], winners.strides[axis]};
    if (const int spatial = axis - 2; spatial >= 0) {
      how.x_sizes[spatial] = x.shape[axis];
      how.y_sizes[spatial] = y.shape[axis];
      how.x_strides[spatial] = steps[X];
      how.y_strides[spatial] = steps[Y];
      how.winner_strides[spatial] = steps[Winners];
      steps[Depth + spatial] = 1;
      // What is read is reached from the start of its plane.
      if (writes_x) steps[Y] = steps[Winners] = 0;
      if (!writes_x) steps[X] = 0;
    }
    how.walk.add_outer(written[axis], steps);
  }
  return how;
}

struct Span {
  std::int64_t first, end, step;
};

/// The input positions in the window of output position `at`.
__device__ Span taps_of(const WindowAxis& axis, std::int64_t at, std::int64_t length) {
  std::int64_t first = at * axis.stride - axis.padding;
  const std::int64_t end = first + axis.span();
  if (first < 0) first += divide_up(-first, axis.dilation) * axis.dilation;
  return {first, end < length ? end : length, axis.dilation};
}

/// The output positions whose windows reach from before to after input position `at`.
__device__ Span windows_over(const WindowAxis& axis, std::int64_t at, std::int64_t length) {
  const std::int64_t least = at + axis.padding - axis.span() + 1;
  const std::int64_t end = (at + axis.padding) / axis.stride + 1;
  return {least > 0 ? divide_up(least, axis.stride) : 0, end < length ? end : length, 1};
}

template <class T>
__global__ void max_pool(SPOOL_CONSTANT(Pooling) how, Global<const T> x, Global<T> y,
                         Global<std::int32_t> winners) {
  wait_for_predecessors();
  for (std::int64_t item = first_item(); item < how.walk.count; item += item_step()) {
    const auto at = how.walk.at(item);
    const Span ds = taps_of(how.window.axes[0], at[Depth], how.x_sizes[0]);
    const Span hs = taps_of(how.window.axes[1], at[Height], how.x_sizes[1]);
    const Span ws = taps_of(how.window.axes[2], at[Width], how.x_sizes[2]);
    T best = -INFINITY;
    std::int64_t winner = -1;
    for (std::int64_t d = ds.first; d < ds.end; d += ds.step) {
      for (std::int64_t h = hs.first; h < hs.end; h += hs.step) {
        for (std::int64_t w = ws.first; w < ws.end; w += ws.step) {
          const T value =
              x[at[X] + d * how.x_strides[0] + h * how.x_strides[1] + w * how.x_strides[2]];
          if (winner >= 0 && !replaces_maximum(value, best)) continue;
          best = value;
          winner = (d * how.x_sizes[1] + h) * how.x_sizes[2] + w;
        }
      }
    }
    y[at[Y]] = best;
    if (winners) winners[at[Winners]] = static_cast<std::int32_t>(winner);
  }
}

// Each input element looks for the windows that it won, so nothing is atomic.
template <class T>
__global__ void max_pool_grad(SPOOL_CONSTANT(Pooling) how, Global<const T> dy,
                              Global<const std::int32_t> winners, Global<T> dx) {
  wait_for_predecessors();
  for (std::int64_t item = first_item(); item < how.walk.count; item += item_step()) {
    const auto at = how.walk.at(item);
    const Span ds = windows_over(how.window.axes[0], at[Depth], how.y_sizes[0]);
    const Span hs = windows_over(how.window.axes[1], at[Height], how.y_sizes[1]);
    const Span ws = windows_over(how.window.axes[2], at[Width], how.y_sizes[2]);
    const std::int64_t self =
        (at[Depth] * how.x_sizes[1] + at[Height]) * how.x_sizes[2] + at[Width];
    T sum = 0;
    for (std::int64_t d = ds.first; d < ds.end; ++d) {
      for (std::int64_t h = hs.first; h < hs.end; ++h) {
        for (std::int64_t w = ws.first; w < ws.end; ++w) {
          const std::int64_t* steps = how.winner_strides;
          if (winners[at[Winners] + d * steps[0] + h * steps[1] + w * steps[2]] != self) continue;
          sum += dy[at[Y] + d * how.y_strides[0] + h * how.y_strides[1] + w * how.y_strides[2]];
        }
      }
    }
    dx[at[X]] = sum;
  }
}

Routine prepare_max_pool(const Launch& call) {
  if (is_row_pool(call)) return prepare_row_pool(call);
  const Pooling how = describe(call, call.inputs[0], call.outputs[0], call.outputs[1], false);
  return kernels::with_real_type(call.inputs[0].dtype, [&]<class T>(T) {
    return Routine{[=](const Arguments& arguments) {
      launch_programmatic(arguments, max_pool<T>, grid_for(how.walk.count), how,
                          input<T>(arguments, 0), output<T>(arguments, 0),
                          output<std::int32_t>(arguments, 1));
    }};
  });
}

Routine prepare_max_pool_grad(const Launch& call) {
  if (is_row_pool(call)) return prepare_row_pool_grad(call);
  const Pooling how = describe(call, call.outputs[0], call.inputs[0], call.inputs[1], true);
  return kernels::with_real_type(call.inputs[0].dtype, [&]<class T>(T) {
    return Routine{[=](const Arguments& arguments) {
      launch_programmatic(arguments, max_pool_grad<T>, grid_for(how.walk.count), how,
                          input<T>(arguments, 0), input<std::int32_t>(arguments, 1),
                          output<T>(arguments, 0));
    }};
  });
}

}  // namespace

void install_pools() {
  kernels::max_pool_kernel.implement(device_type, prepare_max_pool);
  kernels::max_pool_grad_kernel.implement(device_type, prepare_max_pool_grad);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
