#include "gpu/cases.h"
#include "spool/kernels/conv.h"

namespace spool::test {
namespace {

struct DepthwiseCase {
  DepthwiseCase(const Shape& input_shape, const std::vector<kernels::WindowAxis>& window)
      : x_shape(input_shape), y_shape({x_shape[0], x_shape[1]}), w_shape({x_shape[1], 1}) {
    convolution.groups = x_shape[1];
    std::ranges::copy_backward(window, std::end(convolution.window.axes));
    for (const kernels::WindowAxis& axis : window) {
      y_shape.push_back((x_shape[y_shape.rank()] + 2 * axis.padding - axis.span()) / axis.stride +
                        1);
      w_shape.push_back(axis.size);
    }
  }

  Shape x_shape, y_shape, w_shape;
  kernels::Convolution convolution;
};

/// y, dx, dw and the bias's gradient. `inputs` are x, w, bias and dy.
std::vector<Tensor> run_passes(Cases& cases, const DepthwiseCase& sizes, std::vector<Tensor> inputs,
                               DType dtype, Device device) {
  for (Tensor& input : inputs) input = cases.place(input, dtype, device);
  const Array &x = inputs[0].array(), &w = inputs[1].array(), &dy = inputs[3].array();
  std::vector<Tensor> results;
  for (const Shape& shape : {sizes.y_shape, sizes.x_shape, sizes.w_shape, inputs[2].shape()}) {
    results.push_back(cases.room(shape, dtype, device));
  }
  kernels::conv(results[0].array(), x, w, inputs[2].array(), sizes.convolution);
  kernels::conv_input_grad(results[1].array(), dy, w, sizes.convolution);
  if (device.is_cpu()) {
    kernels::conv_weight_grad(results[2].array(), x, dy, sizes.convolution);
    results[3] = sum(inputs[3].transpose(0, 1).flatten(1), 1);
  } else {
    submit(kernels::conv_weight_grad_kernel, {&x, &dy}, {&results[2].array(), &results[3].array()},
           sizes.convolution);
  }
  return results;
}

std::vector<Tensor> make_inputs(Cases& cases, const DepthwiseCase& sizes) {
  return {cases.values(sizes.x_shape), cases.values(sizes.w_shape),
          cases.values({sizes.x_shape[1]}), cases.values(sizes.y_shape)};
}

void check_passes(Cases& cases, const DepthwiseCase& sizes, Device device) {
  INFO("x ", to_string(sizes.x_shape), ", w ", to_string(sizes.w_shape), ", y ",
       to_string(sizes.y_shape));
  const std::vector<Tensor> inputs = make_inputs(cases, sizes);
  const auto actual = run_passes(cases, sizes, inputs, DType::Float32, device);
  const auto expected = run_passes(cases, sizes, inputs, DType::Float64, Device());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(i);
    CHECK(matches(actual[i], expected[i], 3e-5));
  }
}

}  // namespace

TEST_ON_EACH_GPU("depthwise convolutions of each rank agree with float64") {
  Cases cases(1);
  for (int round = 0; round < 90; ++round) {
    const int rank = 1 + round % 3;
    const std::int64_t max_step = round % 2 == 0 ? 1 : 3;
    Shape x_shape = {cases.between(1, 5), cases.between(1, 3)};
    std::vector<kernels::WindowAxis> window(rank);
    for (kernels::WindowAxis& axis : window) {
      axis = {cases.between(1, 12 / rank), cases.between(1, max_step), cases.between(1, max_step),
              cases.between(0, 4)};
      x_shape.push_back(axis.span() + cases.between(0, rank == 1 ? 700 : rank == 2 ? 30 : 6));
    }
    cases.keep_dense = round % 4 == 0;
    if (cases.keep_dense) x_shape[rank + 1] += -x_shape.back() & 3;
    check_passes(cases, {x_shape, window}, device);
  }
}

TEST_ON_EACH_GPU("depthwise convolutions with long filters or many tiles agree with float64") {
  Cases cases(2);
  cases.keep_dense = true;
  check_passes(cases, {{2, 2, 600}, {{129, 1, 1, 64}}}, device);
  check_passes(cases, {{1, 1, 1200}, {{1100, 1, 1, 3}}}, device);
  check_passes(cases, {{1, 2, 3000}, {{3, 1, 1024, 1024}}}, device);
  check_passes(cases, {{1, 2, 20, 24}, {{31, 1, 1, 15}, {31, 1, 1, 15}}}, device);
  check_passes(cases, {{2, 1, 40, 140}, {{3, 1, 1, 1}, {3, 1, 1, 1}}}, device);
  check_passes(cases, {{1, 1, 9, 35, 70}, {{3, 2, 1, 1}, {3, 1, 1, 1}, {3, 2, 1, 1}}}, device);
  check_passes(cases, {{2, 300, 1024}, {{3, 1, 1, 1}}}, device);
}

TEST_ON_EACH_GPU("an infinite input of a depthwise convolution reaches only its readers") {
  Cases cases(3);
  for (const std::int64_t stride : {1, 2}) {
    const DepthwiseCase sizes({2, 2, 6, 14}, {{2, stride, 1, 0}, {5, stride, 1, 0}});
    for (const int operand : {0, 3}) {
      for (std::int64_t column = 0; column < sizes.y_shape.back(); ++column) {
        INFO("stride ", stride, ", operand ", operand, ", column ", column);
        const std::vector<Tensor> inputs = make_inputs(cases, sizes);
        const Tensor row = inputs[operand].select(0, 1).select(0, 1).select(0, 1);
        row.select(0, row.size(0) - 1 - column).copy_(full({}, INFINITY, {DType::Float64}));
        const auto actual = run_passes(cases, sizes, inputs, DType::Float32, device);
        // The same sums with every product that exists equal to 0, or to 1 if it has the infinity.
        std::vector<Tensor> indicators = {ones_like(inputs[0]), ones_like(inputs[1]),
                                          zeros_like(inputs[2]), ones_like(inputs[3])};
        indicators[operand] = (~isfinite(inputs[operand])).to(DType::Float64);
        const auto readers = run_passes(cases, sizes, indicators, DType::Float64, Device());
        for (const int result : {operand == 0 ? 0 : 1, 2}) {
          CHECK(all(isfinite(actual[result]).to(Device()) == (readers[result] < 0.5)).item<bool>());
        }
      }
    }
  }
}

}  // namespace spool::test
