#include "cuda/contraction.h"

#include <algorithm>
#include <numeric>

#include "cuda/walk.h"
#include "spool/kernels/conv.h"
#include "spool/kernels/matmul.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::Convolution;
using kernels::Epilogue;
using kernels::max_spatial_axes;
using kernels::WindowAxis;

// Activations become [N, group, channel, D, H, W], and weights [group, out, in, D, H, W].
constexpr int sample = 0, group = 1, channel = 2, spatial = 3;
constexpr int weight_group = 0, weight_out = 1, weight_in = 2;

constexpr Move stays;

Operand split_groups(Operand operand, int axis, std::int64_t groups) {
  if (!operand.present()) return operand;
  operand = kernels::with_three_spatial_axes(operand);
  operand.shape[axis] /= groups;
  operand.shape.insert(axis, groups);
  operand.strides.insert(axis, operand.shape[axis + 1] * operand.strides[axis]);
  return operand;
}

/// A vector as an array of `shape` that varies only along `axis`.
Operand along(Operand vector, const Shape& shape, int axis) {
  const std::int64_t stride =
      vector.shape.numel() > 1
          ? vector.strides[static_cast<std::size_t>(
                std::max_element(vector.shape.begin(), vector.shape.end()) - vector.shape.begin())]
          : 0;
  vector.shape = shape;
  vector.strides = Shape::filled(shape.rank(), 0);
  vector.strides[axis] = stride;
  return vector;
}

Operand row_sums_of(const Launch& launch, int axis) {
  return along(launch.outputs.size() > 1 ? launch.outputs[1] : Operand(), launch.outputs[0].shape,
               axis);
}

void start_at_zero(Contraction& problem) {
  for (const Role role : {Left, Right, Result}) {
    problem.origins[role] = Shape::filled(problem.arrays[role].shape.rank(), 0);
  }
}

/// What conv and its input gradient share: weights on the left, and activations in and out.
Contraction weights_times_activations(const Launch& launch, const Convolution& how) {
  const auto activations = [&](const Operand& array) { return split_groups(array, 1, how.groups); };
  const Operand& result = launch.outputs[0];
  Contraction problem{
      .arrays = {split_groups(launch.inputs[1], 0, how.groups), activations(launch.inputs[0]),
                 activations(result), activations(launch.inputs[Epilogue::addend]),
                 activations(launch.inputs[Epilogue::gate]),
                 activations(along(launch.inputs[Epilogue::bias], result.shape, 1))},
      .batch = {{how.groups, {{weight_group, 1}, {group, 1}, {group, 1}}}},
      .columns = {{result.shape[0], {stays, {sample, 1}, {sample, 1}}}},
      .factor_inputs = {1, 0},
      .relu = how.epilogue.relu != 0};
  start_at_zero(problem);
  return problem;
}

std::int64_t divide_down(std::int64_t value, std::int64_t unit) {
  return value / unit - (value % unit < 0 ? 1 : 0);
}

Contraction matmul_contraction(const Launch& launch) {
  const Shape& shape = launch.outputs[0].shape;
  const int first = shape.rank() - 2;
  const int second = first + 1;
  Contraction problem{
      .arrays = {launch.inputs[0], launch.inputs[1], launch.outputs[0],
                 launch.inputs[Epilogue::addend], launch.inputs[Epilogue::gate],
                 along(launch.inputs[Epilogue::bias], shape, second), row_sums_of(launch, first)},
      .rows = {{shape[first], {{first, 1}, stays, {first, 1}}}},
      .columns = {{shape[second], {stays, {second, 1}, {second, 1}}}},
      .depth = {{launch.inputs[0].shape[second], {{second, 1}, {first, 1}, stays}}},
      .relu = launch.attributes<Epilogue>().relu != 0,
      .bias_along_columns = true};
  if (first > 0) problem.batch = {{shape[0], {{0, 1}, {0, 1}, {0, 1}}}};
  start_at_zero(problem);
  return problem;
}

Contraction conv_contraction(const Launch& launch) {
  const auto how = launch.attributes<Convolution>();
  Contraction problem = weights_times_activations(launch, how);
  const Shape& w = problem.arrays[Left].shape;
  problem.rows = {{w[weight_out], {{weight_out, 1}, stays, {channel, 1}}}};
  problem.depth = {{w[weight_in], {{weight_in, 1}, {channel, 1}, stays}}};
  for (int axis = spatial; axis < spatial + max_spatial_axes; ++axis) {
    const WindowAxis& window = how.window.axes[axis - spatial];
    problem.origins[Right][axis] = -window.padding;
    problem.columns.push_back(
        {problem.arrays[Result].shape[axis], {stays, {axis, window.stride}, {axis, 1}}});
    problem.depth.push_back({window.size, {{axis, 1}, {axis, window.dilation}, stays}});
  }
  return problem;
}

// With stride s and dilation d, tap t of output o touches input p = o s + t d - padding. Only
// every (s / g)th tap can reach a given p, where g = gcd(s, d). So write t = u (s / g) + r, and
//   p = j s + r d - padding,  o = j - u (d / g).
// The phase r joins the channel as a row, j is a column and u is depth: no product is wasted on
// the zeros between strides. A further row digit q < g reaches the inputs that no tap touches, by
// moving out of the weights.
Contraction conv_input_grad_contraction(const Launch& launch) {
  const auto how = launch.attributes<Convolution>();
  Contraction problem = weights_times_activations(launch, how);
  const Shape& w = problem.arrays[Left].shape;
  problem.rows = {{w[weight_in], {{weight_in, 1}, stays, {channel, 1}}}};
  problem.depth = {{w[weight_out], {{weight_out, 1}, {channel, 1}, stays}}};
  for (int axis = spatial; axis < spatial + max_spatial_axes; ++axis) {
    const WindowAxis& window = how.window.axes[axis - spatial];
    const std::int64_t length = problem.arrays[Result].shape[axis];
    const std::int64_t dilation = window.size > 1 ? window.dilation : 1;
    // With one output the stride is never taken, and it may be enormous.
    const std::int64_t stride = problem.arrays[Right].shape[axis] > 1 ? window.stride : 1;
    const std::int64_t common = std::gcd(stride, dilation);
    const std::int64_t phases = stride / common;
    const std::int64_t hop = dilation / common;
    const std::int64_t taps = divide_up(window.size, phases);
    const std::int64_t reach = (phases - 1) * dilation + common - 1;
    const std::int64_t first = -divide_down(reach - window.padding, stride);
    const std::int64_t last = divide_down(length - 1 + window.padding, stride);

    problem.rows.push_back({phases, {{axis, 1}, stays, {axis, dilation}}});
    problem.rows.push_back({common, {{axis, window.size}, stays, {axis, 1}}});
    problem.columns.push_back({last - first + 1, {stays, {axis, 1}, {axis, stride}}});
    // u counts down, so that dy is read forwards.
    problem.depth.push_back({taps, {{axis, -phases}, {axis, hop}, stays}});
    problem.origins[Left][axis] = (taps - 1) * phases;
    problem.origins[Right][axis] = first - (taps - 1) * hop;
    problem.origins[Result][axis] = first * stride - window.padding;
  }
  return problem;
}

Contraction conv_weight_grad_contraction(const Launch& launch) {
  const auto how = launch.attributes<Convolution>();
  Contraction problem{.arrays = {split_groups(launch.inputs[1], 1, how.groups),
                                 split_groups(launch.inputs[0], 1, how.groups),
                                 split_groups(launch.outputs[0], 0, how.groups)},
                      .batch = {{how.groups, {{group, 1}, {group, 1}, {weight_group, 1}}}},
                      .factor_inputs = {1, 0}};
  problem.arrays[RowSums] = split_groups(row_sums_of(launch, 0), 0, how.groups);
  start_at_zero(problem);
  const Shape& dy = problem.arrays[Left].shape;
  const Shape& dw = problem.arrays[Result].shape;
  problem.rows = {{dw[weight_out], {{channel, 1}, stays, {weight_out, 1}}}};
  problem.columns = {{dw[weight_in], {stays, {channel, 1}, {weight_in, 1}}}};
  problem.depth = {{dy[sample], {{sample, 1}, {sample, 1}, stays}}};
  for (int axis = spatial; axis < spatial + max_spatial_axes; ++axis) {
    const WindowAxis& window = how.window.axes[axis - spatial];
    problem.origins[Right][axis] = -window.padding;
    problem.columns.push_back({window.size, {stays, {axis, window.dilation}, {axis, 1}}});
    problem.depth.push_back({dy[axis], {{axis, 1}, {axis, window.stride}, stays}});
  }
  return problem;
}

}  // namespace

std::int64_t count_of(const Digits& digits) {
  std::int64_t count = 1;
  for (const Digit& digit : digits) count *= digit.size;
  return count;
}

double multiplications(const Contraction& problem) {
  return static_cast<double>(count_of(problem.batch) * count_of(problem.rows)) *
         static_cast<double>(count_of(problem.columns)) *
         static_cast<double>(count_of(problem.depth));
}

Contraction contraction_of(const Launch& launch) {
  if (launch.kernel == &kernels::matmul_kernel) return matmul_contraction(launch);
  if (launch.kernel == &kernels::conv_kernel) return conv_contraction(launch);
  if (launch.kernel == &kernels::conv_input_grad_kernel) return conv_input_grad_contraction(launch);
  return conv_weight_grad_contraction(launch);
}

void swap_factors(Contraction& problem) {
  problem.bias_along_columns = !problem.bias_along_columns;
  std::swap(problem.arrays[Left], problem.arrays[Right]);
  std::swap(problem.origins[Left], problem.origins[Right]);
  std::swap(problem.factor_inputs[Left], problem.factor_inputs[Right]);
  std::swap(problem.rows, problem.columns);
  for (Digits* digits : {&problem.batch, &problem.rows, &problem.columns, &problem.depth}) {
    for (Digit& digit : *digits) std::swap(digit.moves[Left], digit.moves[Right]);
  }
}

}  // namespace spool::gpu::inline SPOOL_TARGET
