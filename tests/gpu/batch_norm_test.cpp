#include "gpu/reference.h"

namespace spool::test {
namespace {

struct Neighbours {
  bool has_relu = false;
  std::int64_t window = 0;
  bool has_mean = false;
};

Tensor apply_neighbours(Tensor y, const Neighbours& neighbours) {
  if (neighbours.has_relu) y = relu(y);
  if (neighbours.window > 0) y = max_pool1d(y, neighbours.window);
  return neighbours.has_mean ? mean(y, 2, true) : y;
}

/// x, weight, bias, running mean, running variance, a batch count and the output's gradient.
Tensors make_operands(Cases& cases, const Shape& shape, const Neighbours& neighbours) {
  const Tensor x = cases.values(shape);
  const Shape channels = {shape[1]};
  return {x,
          cases.values(channels),
          cases.values(channels),
          cases.values(channels),
          abs(cases.values(channels)),
          zeros({}, {.dtype = DType::Int64}),
          cases.values(apply_neighbours(x, neighbours).shape())};
}

KernelNames check_training(Device device, const Tensors& operands, const Neighbours& neighbours) {
  const auto train = [&](const Tensors& t) {
    const Tensor normalized =
        batch_norm(t[0], t[3].detach(), t[4].detach(), t[1], t[2], true, 0.25);
    t[5].add_(1);
    const Tensor y = apply_neighbours(normalized, neighbours);
    Tensors results = grad(y, {t[0], t[1], t[2]}, {.gradient = t[6].detach()});
    results.insert(results.end(), {y, t[3], t[4], t[5]});
    return results;
  };
  return check_against_float64(device, operands, train, 3e-5);
}

const KernelNames both_kernels = {"batch_norm", "batch_norm_grad"};

}  // namespace

TEST_ON_EACH_GPU("batch norm with its relu, pool and mean is one kernel each way") {
  Cases cases(1);
  for (const Shape& shape : {Shape{3, 2, 5}, {4, 3, 16}, {16, 2, 150}, {40, 2, 7}, {9, 1, 700}}) {
    for (const Neighbours& neighbours : std::vector<Neighbours>{
             {}, {true}, {true, 4}, {false, 3}, {true, 2, true}, {true, 0, true}}) {
      INFO(shape, ", relu ", neighbours.has_relu, ", window ", neighbours.window, ", mean ",
           neighbours.has_mean);
      const Tensors operands = make_operands(cases, shape, neighbours);
      CHECK(check_training(device, operands, neighbours) == both_kernels);
      const auto infer = [&](const Tensors& t) {
        const NoGrad no_grad;
        return Tensors{apply_neighbours(batch_norm(t[0], t[3], t[4], t[1], t[2]), neighbours)};
      };
      CHECK(check_against_float64(device, operands, infer) == KernelNames{"batch_norm"});
    }
  }
}

TEST_ON_EACH_GPU("batch norm takes any rank, and splits a long channel among blocks") {
  Cases cases(2);
  for (const Shape& shape :
       {Shape{7, 5}, {2, 3, 4, 5}, {2, 2, 3, 2, 4}, {3, 2, 6000}, {5, 1, 3401}}) {
    INFO(shape);
    CHECK(check_training(device, make_operands(cases, shape, {true}), {true}) == both_kernels);
  }
  const Neighbours all = {true, 4, true};
  check_training(device, make_operands(cases, {3, 2, 6002}, all), all);
}

TEST_ON_EACH_GPU("batch norm stays accurate far from zero, and propagates NaN within a channel") {
  Cases cases(3);
  Tensors operands = make_operands(cases, {4, 3, 50}, {});
  operands[0] = (operands[0] + 10000).to(DType::Float32).to(DType::Float64);
  check_training(device, operands, {});
  const Neighbours neighbours = {true, 2};
  operands = make_operands(cases, {4, 3, 50}, neighbours);
  operands[0].select(0, 1).select(0, 1).slice(0, 7, 8).fill_(NAN);
  check_training(device, operands, neighbours);
}

TEST_ON_EACH_GPU("batch norm keeps the values between fused ops that the program reads") {
  Cases cases(4);
  check_against_float64(device, make_operands(cases, {4, 3, 10}, {}), [](const Tensors& t) {
    const Tensor normalized = batch_norm(t[0], {}, {}, {}, t[2], true);
    const Tensor rectified = relu(normalized);
    const Tensor pooled = max_pool1d(rectified, 2, {.ceil_mode = true});
    Tensors results = grad(sum(square(pooled)) + sum(rectified * t[6]), {t[0], t[2]});
    results.insert(results.end(), {normalized, rectified, pooled});
    return results;
  });
}

TEST_ON_EACH_GPU("batch norm has a second derivative, and updates once under checkpoint") {
  Cases cases(5);
  const Tensors operands = make_operands(cases, {4, 3, 10}, {});
  const auto differentiate_twice = [](const Tensors& t) {
    const Tensor y = relu(batch_norm(t[0], {}, {}, t[1], t[2], true));
    const Tensor dx = grad(sum(y * t[6]), {t[0]}, {.create_graph = true})[0];
    return grad(sum(square(dx)), {t[0], t[1]});
  };
  check_against_float64(device, operands, differentiate_twice, 1e-4);
  check_against_float64(device, operands, [](const Tensors& t) {
    const Tensor running_mean = t[3].detach(), running_var = t[4].detach();
    const auto block = [=](const Tensor& x) {
      return relu(batch_norm(x, running_mean, running_var, t[1], t[2], true));
    };
    return Tensors{grad(sum(checkpoint(block, t[0]) * t[6]), {t[0]})[0], running_mean, running_var};
  });
}

}  // namespace spool::test
