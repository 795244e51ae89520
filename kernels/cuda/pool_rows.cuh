#pragma once

#include "cuda/pool_rows.h"

#include <algorithm>
#include <cmath>

#include "cuda/quad.cuh"
#include "cuda/running_maximum.cuh"
#include "cuda/walk.h"
#include "spool/kernels/pool.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

constexpr int pool_threads = 256;

struct RowWindow {
  RowWindow(const Launch& launch, const Operand& x, const Operand& y)
      : x_length(static_cast<int>(x.shape.back())), y_length(static_cast<int>(y.shape.back())) {
    const kernels::WindowAxis axis = launch.attributes<kernels::Window>().axes[2];
    stride = FastDivmod(axis.stride);
    size = static_cast<int>(axis.size);
    padding = static_cast<int>(axis.padding);
    row_count = static_cast<int>(x.shape[0] * x.shape[1]);
  }

  FastDivmod stride;
  int x_length, y_length, size, padding, row_count;
};

struct RowPoolParameters {
  RowWindow window;
  QuadInput x;
  QuadOutput y;
  Global<std::int32_t> winners;
  FastDivmod y_rows;
  int padding;
};

// A thread takes one window, a quad at a time.
template <bool mixed>
__global__ void __launch_bounds__(pool_threads)
    max_pool_rows(SPOOL_CONSTANT(RowPoolParameters) parameters) {
  const RowWindow& window = parameters.window;
  const auto index = static_cast<int>(blockIdx.x * pool_threads + threadIdx.x);
  int row = index;
  const int start = parameters.y_rows.divmod(row) * window.stride.get_divisor() - window.padding;
  const int first = std::max(start, 0);
  const int end = std::min(start + window.size, window.x_length);

  wait_for_predecessors();
  if (row >= window.row_count) return;
  float maximum = -INFINITY;
  int winner = first < end ? first : -1;
#pragma unroll 1
  for (int position = first; position < end; position += quad_lanes) {
    const int lane_count = std::min(end - position, int{quad_lanes});
    const Quad quad = decode_quad<mixed>(
        parameters.x, load_quad<mixed>(parameters.x, row * window.x_length + position, lane_count),
        lane_count);
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      if (lane >= lane_count || !replaces_maximum(quad.values[lane], maximum)) continue;
      maximum = quad.values[lane];
      winner = position + lane;
    }
  }
  store_quad<mixed>(parameters.y, index, 1, repeat_in_quad(maximum));
  if (parameters.winners) parameters.winners[index] = winner;
}

struct RowPoolGradParameters {
  RowWindow window;
  QuadAxis axis;
  QuadInput dy;
  QuadOutput dx;
  Global<const std::int32_t> winners;
};

// A thread takes a quad of dx, and looks through the windows over it for those that it won.
template <bool mixed>
__global__ void __launch_bounds__(pool_threads)
    max_pool_rows_grad(SPOOL_CONSTANT(RowPoolGradParameters) parameters) {
  const RowWindow& window = parameters.window;
  auto row = static_cast<int>(blockIdx.x * pool_threads + threadIdx.x);
  const int quad = parameters.axis.quads.divmod(row);
  const int position = quad * quad_lanes;
  const int lane_count = parameters.axis.get_lane_count(quad);
  const int earliest_start = position + window.padding - window.size;
  const int first = earliest_start < 0 ? 0 : window.stride.divide(earliest_start) + 1;
  const int end = std::min(window.stride.divide(position + lane_count - 1 + window.padding) + 1,
                           window.y_length);

  wait_for_predecessors();
  if (row >= window.row_count) return;
  Quad sums = {};
#pragma unroll 1
  for (int output = first; output < end; output += quad_lanes) {
    const int offset = row * window.y_length + output;
    const int count = std::min(end - output, int{quad_lanes});
    const Quad bits = load_quad<mixed>(parameters.dy, offset, count);
    int winners[quad_lanes];
#pragma unroll
    for (int index = 0; index < quad_lanes; ++index) {
      winners[index] = index < count ? parameters.winners[offset + index] : -1;
    }
    const Quad dy = decode_quad<mixed>(parameters.dy, bits, count);
#pragma unroll
    for (int index = 0; index < quad_lanes; ++index) {
#pragma unroll
      for (int lane = 0; lane < quad_lanes; ++lane) {
        if (winners[index] == position + lane) sums.values[lane] += dy.values[index];
      }
    }
  }
  store_quad<mixed>(parameters.dx, row * window.x_length + position, lane_count, sums);
}

QuadFormat make_format(const Operand& operand, bool has_aligned_quads) {
  QuadFormat format;
  format.lane_stride = 1;
  format.dtype = operand.dtype;
  format.is_vector = has_aligned_quads;
  return format;
}

}  // namespace

bool is_row_pool(const Launch& launch) {
  if (launch.kernel != &kernels::max_pool_kernel &&
      launch.kernel != &kernels::max_pool_grad_kernel) {
    return false;
  }
  const kernels::WindowAxis axis = launch.attributes<kernels::Window>().axes[2];
  const Operand& source = launch.inputs[0];
  const auto is_dense = [](const Operand& operand) {
    return !operand.present() || is_contiguous(operand);
  };
  constexpr std::int64_t max_window = 1 << 14;  // Within the margin of max_int32_count.
  return source.shape.rank() == 3 && source.dtype != DType::Float64 && axis.dilation == 1 &&
         std::max({axis.size, axis.stride, axis.padding}) <= max_window &&
         has_int32_offsets(launch) && std::ranges::all_of(launch.inputs, is_dense) &&
         std::ranges::all_of(launch.outputs, is_dense);
}

Routine prepare_row_pool(const Launch& launch) {
  const Operand& y = launch.outputs[0];
  const RowWindow window(launch, launch.inputs[0], y);
  const bool has_aligned_quads =
      (window.x_length | window.stride.get_divisor() | window.padding) % quad_lanes == 0;
  const RowPoolParameters planned = {window,
                                     {{}, make_format(launch.inputs[0], has_aligned_quads)},
                                     {{}, make_format(y, false)},
                                     {},
                                     FastDivmod(window.y_length)};
  const auto kernel = has_16_bit_operand(launch) ? max_pool_rows<true> : max_pool_rows<false>;
  const Grid grid = {divide_up(y.shape.numel(), pool_threads), pool_threads};
  return {[=](const Arguments& arguments) {
    RowPoolParameters parameters = planned;
    bind_input(parameters.x, arguments, 0);
    bind_output(parameters.y, arguments, 0);
    parameters.winners = output<std::int32_t>(arguments, 1);
    launch_programmatic(arguments, kernel, grid, parameters);
  }};
}

Routine prepare_row_pool_grad(const Launch& launch) {
  const RowWindow window(launch, launch.outputs[0], launch.inputs[0]);
  const RowPoolGradParameters planned = {
      window,
      QuadAxis::make_consecutive(window.x_length),
      {{}, make_format(launch.inputs[0], false)},
      {{}, make_format(launch.outputs[0], window.x_length % quad_lanes == 0)}};
  const auto kernel =
      has_16_bit_operand(launch) ? max_pool_rows_grad<true> : max_pool_rows_grad<false>;
  const Grid grid = {divide_up(window.row_count * planned.axis.get_quad_count(), pool_threads),
                     pool_threads};
  return {[=](const Arguments& arguments) {
    RowPoolGradParameters parameters = planned;
    bind_input(parameters.dy, arguments, 0);
    bind_output(parameters.dx, arguments, 0);
    parameters.winners = input<std::int32_t>(arguments, 1);
    launch_programmatic(arguments, kernel, grid, parameters);
  }};
}

}  // namespace spool::gpu::inline SPOOL_TARGET
