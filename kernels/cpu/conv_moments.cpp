#include "cpu/conv_moments.h"

#include <utility>

#include "cpu/simd/moments.h"
#include "spool/kernels/conv.h"
#include "spool/kernels/map.h"
#include "spool/runtime.h"

namespace spool::cpu {
namespace {

using kernels::Formula;
using kernels::MapProgram;

enum Moment : std::uint8_t { Count, Sum, Squares, MomentCount };

constexpr MapProgram::Value step(int index) { return MapProgram::first_step + index; }

/// Whether the launch sums x - pivot and its square for each channel, with those two as its inputs.
bool sums_about_pivot(const Launch& launch) {
  if (launch.kernel != &kernels::map_kernel || launch.guarded || launch.inputs.size() != 2 ||
      launch.outputs.size() != 2 || launch.inputs[0].shape.rank() < 3) {
    return false;
  }
  Shape per_channel = Shape::filled(launch.inputs[0].shape.rank(), 1);
  per_channel[1] = launch.inputs[0].shape[1];
  const auto program = launch.attributes<MapProgram>();
  const auto is = [&](int index, Formula formula, int a, int b) {
    const auto& [own, arguments] = program.steps[index];
    return own == formula && arguments[0] == a && arguments[1] == b &&
           program.results[index] == step(index) && launch.outputs[index].shape == per_channel;
  };
  return program.step_count == 2 && program.compute == DType::Float32 &&
         launch.inputs[1].shape == per_channel && is(0, Formula::Sub, 0, 1) &&
         is(1, Formula::Mul, step(0), step(0));
}

void take_sums_from(Launch& sums, const Operand& moments) {
  const Operand pivot = sums.inputs[1];
  sums.inputs.clear();
  for (const Moment moment : {Count, Sum, Squares}) {
    Operand& values = sums.inputs.emplace_back(moments);
    values.offset = moment * moments.strides[1];
    values.shape = pivot.shape;
    values.shape[0] = moments.shape[0];
    values.strides = Shape::filled(pivot.shape.rank(), 1);
    values.strides[0] = moments.strides[0];
  }
  constexpr MapProgram::Value p = MomentCount;
  sums.inputs.push_back(pivot);
  // total = sum - count p, and the squares about p are squares - p (sum + total).
  sums.set_attributes(MapProgram{.compute = DType::Float64,
                                 .step_count = 5,
                                 .results = {step(1), step(4)},
                                 .steps = {{Formula::Mul, {Count, p}},
                                           {Formula::Sub, {Sum, step(0)}},
                                           {Formula::Add, {Sum, step(1)}},
                                           {Formula::Mul, {p, step(2)}},
                                           {Formula::Sub, {Squares, step(3)}}}});
}

}  // namespace

void fuse_conv_moments(Graph& graph) {
  constexpr Index least_worth_fusing = 16384;
  std::vector<Launch*> last_writers(graph.slots.size());
  for (Launch& launch : graph.launches) {
    Launch* conv = sums_about_pivot(launch) ? last_writers[launch.inputs[0].slot] : nullptr;
    for (const Operand& output : launch.outputs) {
      if (output.present()) last_writers[output.slot] = &launch;
    }
    if (conv == nullptr || conv->kernel != &kernels::conv_kernel || conv->outputs.size() != 1) {
      continue;
    }
    const Operand y = conv->outputs[0];
    const Index columns = y.shape[1] / conv->attributes<kernels::Convolution>().groups;
    const bool depthwise = columns == 1 && conv->inputs[1].shape[1] == 1;
    if (y != launch.inputs[0] || y.dtype != DType::Float32 ||
        y.shape.numel() < least_worth_fusing ||
        (depthwise ? y.shape[1] : columns) < product_loops<float>().lanes) {
      continue;
    }
    const Shape shape{get_num_threads(), MomentCount, y.shape[1]};
    conv->outputs.push_back({.slot = static_cast<int>(graph.slots.size()),
                             .dtype = DType::Float64,
                             .shape = shape,
                             .strides = contiguous_strides(shape)});
    graph.slots.push_back({.fresh = true, .bytes = shape.numel() * sizeof(double)});
    take_sums_from(launch, conv->outputs[1]);
  }
}

ConvMoments::ConvMoments(const Launch& launch) {
  if (launch.outputs.size() < 2) return;
  parts_ = launch.outputs[1].shape[0];
  channels_ = launch.outputs[1].shape[2];
}

void ConvMoments::clear(const Arguments& arguments) const {
  if (parts_ > 0) std::fill_n(arguments.output<double>(1), parts_ * MomentCount * channels_, 0);
}

void ConvMoments::add(const Arguments& arguments, int part,
                      const ProductOutput<float>::Block& block) const {
  if (parts_ == 0) return;
  const auto row = [&](Moment moment) {
    return arguments.output<double>(1) + (part * MomentCount + moment) * channels_ +
           block.origin[channel_axis];
  };
  const Index columns = block.sizes[channel_axis];
  for (Index column = 0; column < columns; ++column) {
    row(Count)[column] += static_cast<double>(points_in(block.sizes));
  }
  // Short lines that follow each other in memory go as one.
  Axes sizes = block.sizes;
  for (int axis = width_axis - 1; axis >= 0; --axis) {
    if (block.strides[axis] != sizes[width_axis] * block.strides[width_axis]) continue;
    sizes[width_axis] *= std::exchange(sizes[axis], 1);
  }
  for_each_line(sizes, [&](const Axes& at) {
    add_moments(row(Sum), row(Squares), block.c + dot(at, block.strides), block.strides[width_axis],
                sizes[width_axis], columns);
  });
}

}  // namespace spool::cpu
