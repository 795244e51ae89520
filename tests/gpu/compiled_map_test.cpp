// The kernels that replace the map interpreter.

#include "gpu/reference.h"
#include "spool/kernels/map.h"

namespace spool::test {
namespace {

/// Runs three steps on tensors of many sizes, one of them misaligned.
template <class Optimizer, class Options>
void check_optimizer(Device device, const Options& options, int tensor_count = 3) {
  const auto train = [&](DType dtype, Device target) {
    Cases cases(1);
    Tensors parameters;
    for (int index = 0; index < tensor_count; ++index) {
      const Tensor values =
          cases.values({index == 0 ? 1100 : index + 2}).to(dtype).to(target).clone();
      parameters.push_back(
          values.slice(0, index == 2 ? 1 : 0, INT32_MAX).detach().requires_grad_());
    }
    Optimizer optimizer(parameters, options);
    for (int step = 0; step < 3; ++step) {
      for (const Tensor& parameter : parameters) {
        parameter.set_grad(cases.values(parameter.shape()).to(dtype).to(target));
      }
      synchronize();
      optimizer.step();
    }
    return parameters;
  };
  const Tensors expected = train(DType::Float64, Device());
  const Tensors actual = train(DType::Float32, device);
  CHECK(list_planned_kernels(device) == KernelNames{"multi_tensor_map"});
  for (int index = 0; index < tensor_count; ++index) CHECK(matches(actual[index], expected[index]));
}

}  // namespace

TEST_ON_EACH_GPU("every variant of Adam and SGD updates all tensors in one compiled kernel") {
  for (const double decay : {0.0, 0.1}) {
    for (const bool amsgrad : {false, true}) {
      const optim::AdamOptions options{.lr = 0.1, .weight_decay = decay, .amsgrad = amsgrad};
      check_optimizer<optim::Adam>(device, options, amsgrad ? 3 : 22);
      check_optimizer<optim::AdamW>(device, options);
    }
    for (optim::SGDOptions options :
         std::vector<optim::SGDOptions>{{},
                                        {.momentum = 0.9},
                                        {.momentum = 0.9, .dampening = 0.2},
                                        {.momentum = 0.9, .nesterov = true}}) {
      options.lr = 0.1;
      options.weight_decay = decay;
      check_optimizer<optim::SGD>(device, options);
    }
  }
}

TEST_ON_EACH_GPU("one formula with broadcasts, strides and 16-bit operands is not interpreted") {
  Cases cases(2);
  cases.coarse = true;
  constexpr DType dtypes[] = {DType::Float32, DType::Float32, DType::BFloat16, DType::Float16};
  for (int round = 0; round < 80; ++round) {
    Shape shape;
    for (auto rank = cases.between(0, 3); rank > 0; --rank) shape.push_back(cases.between(1, 5));
    shape.push_back(cases.between(1, 9) * (cases.coin() ? 4 : 1));
    Shape broadcast = shape;
    for (std::int64_t& size : broadcast) size = cases.coin() ? size : 1;
    INFO(shape, " with ", broadcast);
    const Tensor a = cases.values(shape), b = cases.values(broadcast);
    const Tensor x = cases.place(a, dtypes[cases.between(0, 3)], device);
    const Tensor y = cases.place(b, dtypes[cases.between(0, 3)], device);
    const Tensor result = cases.room(shape, dtypes[cases.between(0, 3)], device);
    synchronize();
    kernels::map(kernels::Formula::MulAdd, DType::Float32, result.array(),
                 {y.array(), 0.5, x.array()});
    synchronize();
    CHECK(list_planned_kernels(device) == KernelNames{"strided_map"});
    CHECK(matches(result, (b * 0.5 + a).to(result.dtype()), 0));
  }
}

TEST_ON_EACH_GPU("comparisons and masks in any layout are not interpreted") {
  Cases cases(7);
  for (int round = 0; round < 20; ++round) {
    const Shape shape = {cases.between(1, 5), cases.between(1, 9) * (cases.coin() ? 4 : 1)};
    const Tensor a = cases.values(shape), b = cases.values(shape);
    const Tensor x = cases.place(a, DType::Float32, device),
                 y = cases.place(b, DType::Float32, device);
    const Tensor mask = cases.room(shape, DType::Bool, device);
    synchronize();
    kernels::map(kernels::Formula::Less, DType::Float32, mask.array(), {x.array(), y.array()});
    synchronize();
    CHECK(list_planned_kernels(device) == KernelNames{"strided_map"});
    const Tensor chosen = where(mask, x, y);
    synchronize();
    CHECK(list_planned_kernels(device) == KernelNames{"strided_map"});
    CHECK(matches(mask, a < b, 0));
    CHECK(matches(chosen, minimum(a, b), 0));
  }
}

TEST_ON_EACH_GPU("the chains of common activations and their gradients are not interpreted") {
  Cases cases(8);
  const Tensors operands = {cases.values({5, 9}, 3), cases.values({5, 9})};
  const auto derive = [](const Tensor& y, const Tensors& t) {
    synchronize();
    return grad(y, {t[0]}, {.gradient = t[1].detach()})[0];
  };
  const std::function<Tensor(const Tensors&)> chains[] = {
      [](const Tensors& t) { return relu(t[0].detach() + t[1].detach()); },
      [](const Tensors& t) { return silu(t[0].detach()); },
      [](const Tensors& t) { return clamp(t[0].detach(), -1, 2); },
      [](const Tensors& t) { return manual_seed(1), dropout(t[0].detach(), 0.3, true); },
      [&](const Tensors& t) { return derive(gelu(t[0]), t); },
      [&](const Tensors& t) { return derive(sigmoid(t[0]), t); }};
  for (const auto& chain : chains) {
    const KernelNames names = check_against_float64(
        device, operands, [&](const Tensors& t) { return Tensors{chain(t)}; });
    CHECK(names.back() == "strided_map");
  }
}

TEST_ON_EACH_GPU("sums and means over any axes are one compiled kernel") {
  Cases cases(3);
  const std::pair<Shape, Shape> shapes_and_axes[] = {{{7}, {0}},
                                                     {{20001}, {0}},
                                                     {{5, 400}, {1}},
                                                     {{37, 150}, {1}},
                                                     {{300, 10}, {0}},
                                                     {{3000, 8}, {0}},
                                                     {{6, 5, 30}, {0, 2}},
                                                     {{6, 9, 44}, {1}},
                                                     {{40, 3, 500}, {0, 2}},
                                                     {{2, 3, 4, 5}, {1, 3}},
                                                     {{2, 3, 4, 5}, {0, 2}}};
  for (const auto& [shape, axes] : shapes_and_axes) {
    INFO(shape, " over ", axes);
    const Dims dims(axes);
    const auto reduce = [&](const Tensors& x) {
      return Tensors{mean(x[0], dims), sum(x[0], dims, true)};
    };
    const KernelNames names = check_against_float64(device, {cases.values(shape)}, reduce);
    CHECK(names == KernelNames{"sum", "sum"});
    const Tensor narrow = cases.values(shape).to(DType::BFloat16);
    CHECK(matches(sum(narrow.to(device), dims), sum(narrow.to(DType::Float64), dims), 1e-2));
  }
}

TEST_ON_EACH_GPU("the gradient of a mean after relu is one kernel") {
  Cases cases(4);
  const KernelNames names = check_against_float64(
      device, {cases.values({3, 5, 18}), cases.values({3, 5})}, [](const Tensors& t) {
        const Tensor means = mean(relu(t[0]), 2);
        synchronize();
        return grad(means, {t[0]}, {.gradient = t[1].detach()});
      });
  CHECK(names == KernelNames{"strided_map"});
}

TEST_ON_EACH_GPU("transposed copies go through tiles") {
  Cases cases(5);
  const std::pair<Shape, Shape> shapes_and_orders[] = {
      {{70, 33}, {1, 0}}, {{3, 17, 64}, {0, 2, 1}}, {{20, 3, 2, 35}, {2, 3, 1, 0}}};
  for (const auto& shape_and_order : shapes_and_orders) {
    const auto copy = [&](const Tensors& x) {
      return Tensors{x[0].permute(shape_and_order.second).contiguous()};
    };
    CHECK(check_against_float64(device, {cases.values(shape_and_order.first)}, copy, 0) ==
          KernelNames{"transpose"});
  }
}

TEST_ON_EACH_GPU("the interpreter takes more strides than its parameters hold") {
  Cases cases(6);
  Tensors values;
  for (int operand = 0; operand < 12; ++operand) {
    Shape shape = Shape::filled(Shape::max_rank, 2);
    shape[operand % Shape::max_rank] = 1;
    values.push_back(cases.values(shape));
  }
  const KernelNames names = check_against_float64(device, values, [](const Tensors& t) {
    Tensor total = t[0] + t[1];
    for (std::size_t index = 2; index < t.size(); ++index) total = total + t[index];
    return Tensors{total.detach()};
  });
  CHECK(names == KernelNames{"map"});
}

}  // namespace spool::test
