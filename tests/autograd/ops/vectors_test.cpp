// The records use small sizes. These cross the vector, block and thread boundaries of the kernels,
// and compare with the same function built from other ops in float64.

#include <cmath>
#include <numbers>

#include "autograd/op_record.h"
#include "spool/autograd/grad.h"

namespace spool::test {
namespace {

using Function = std::function<Tensor(In)>;

void check_same(const Function& op, const Function& definition, const std::vector<Shape>& shapes,
                double tolerance = 1e-5) {
  std::vector<Tensor> in, exact;
  for (const Shape& shape : shapes) {
    in.push_back(randn(shape).requires_grad_());
    exact.push_back(in.back().detach().to(DType::Float64).requires_grad_());
  }
  const Tensor y = op(in);
  const Tensor expected = definition(exact);
  CHECK(matches(y, expected, tolerance));
  const Tensor dy = randn_like(y);
  const auto gradients = grad(y, in, {.gradient = dy});
  const auto wanted = grad(expected, exact, {.gradient = dy.to(DType::Float64)});
  for (std::size_t at = 0; at < in.size(); ++at) {
    CHECK(matches(gradients[at], wanted[at], tolerance));
  }
}

Tensor unit(const Tensor& x) {
  return (x - mean(x, -1, true)) * rsqrt(var(x, -1, {0, true}) + 1e-5);
}

const Shape shapes[] = {{3, 5, 7}, {2, 33, 16}, {70, 6, 41}, {2, 3, 1100}};

}  // namespace

TEST_CASE("softmax, extremes and flip along each axis") {
  manual_seed(2);
  for (const Shape& shape : shapes) {
    for (int axis = 0; axis < 3; ++axis) {
      const auto p = [=](In x) { return exp(x[0]) / sum(exp(x[0]), axis, true); };
      check_same([=](In x) { return softmax(x[0], axis); }, p, {shape});
      check_same([=](In x) { return log_softmax(x[0], axis); }, [=](In x) { return log(p(x)); },
                 {shape});
      check_same([=](In x) { return min(x[0], axis, true).values; },
                 [=](In x) { return topk(x[0], 1, axis, false).values; }, {shape});
      check_same([=](In x) { return flip(x[0], axis); },
                 [=](In x) { return index_select(x[0], axis, arange(shape[axis] - 1, -1, -1)); },
                 {shape}, 0);
    }
  }
}

TEST_CASE("the first of equal extremes wins in a long row, and the first NaN beats it") {
  for (const Int at : {0, 7, 8, 29, 35}) {
    std::vector<float> values(37, -INFINITY);
    values[at] = values[36] = 1;
    CHECK(argmax(tensor(values)).item<Int>() == at);
    CHECK(argmin(-clamp(tensor(values), 0).to(DType::Int32)).item<Int>() == at);
    values[at + 1] = values[36] = NAN;
    CHECK(argmax(tensor(values)).item<Int>() == at + 1);
    CHECK(all(isnan(softmax(tensor(values), 0))).item<bool>());
  }
}

TEST_CASE("layer and group norm on many rows and long ones") {
  manual_seed(3);
  for (const Shape& shape : shapes) {
    check_same([=](In x) { return layer_norm(x[0], {shape[2]}, x[1], x[2]); },
               [](In x) { return unit(x[0]) * x[1] + x[2]; }, {shape, {shape[2]}, {shape[2]}});
  }
  for (const Shape& shape : {Shape{70, 6, 41}, Shape{200, 33, 1}, Shape{2, 3, 1100}}) {
    check_same([](In x) { return group_norm(x[0], 3, x[1], x[2]); },
               [=](In x) {
                 return unit(x[0].reshape({shape[0], 3, -1})).reshape(shape) * x[1].unsqueeze(1) +
                        x[2].unsqueeze(1);
               },
               {shape, {shape[1]}, {shape[1]}}, 3e-5);
  }
}

TEST_CASE("pools over many channels and wide windows") {
  manual_seed(4);
  for (const Shape& shape : shapes) {
    for (const Int size : {Int{3}, shape[2] / 2}) {
      check_same([=](In x) { return avg_pool1d(x[0], size, {.stride = 2, .padding = 1}); },
                 [=](In x) {
                   return conv1d(x[0], ones({shape[1], 1, size}, {DType::Float64}) / size, {},
                                 {2, 1, 1, shape[1]});
                 },
                 {shape});
    }
    // In float64, each channel is pooled alone.
    const auto pool = [](In x) { return max_pool1d(x[0], 3, {.stride = 2, .padding = 1}); };
    check_same(pool, pool, {shape});
  }
  const auto pool = [](In x) { return max_pool2d(x[0], 2); };
  check_same(pool, pool, {{2, 13, 9, 11}});
}

TEST_ON_EACH_DEVICE("exp, pow and gelu are accurate relative to their results") {
  const Tensor x = arange(-80, 80, 0.013, {.device = device});
  const Tensor wide = x.to(DType::Float64);
  const auto worst = [](const Tensor& y, const Tensor& exact) {
    return max(abs(y / exact - 1)).item<double>();
  };
  CHECK(worst(exp(x), exp(wide)) < 3e-7);
  CHECK(worst(pow(2.5, x), pow(2.5, wide)) < 3e-7);
  for (const double v : {-10.0, -6.0, -1.0, 0.125, 3.0}) {
    CHECK(
        near(gelu(full({1}, v, {.device = device})) / (v / 2 * std::erfc(-v / std::numbers::sqrt2)),
             {1}));
  }
}

TEST_CASE("threads share the gradient of an embedding by rows or by columns") {
  manual_seed(6);
  for (const Int rows : {5, 300}) {
    const Tensor indices = randint(0, rows, {400});
    check_same([&](In x) { return embedding(indices, x[0]); },
               [&](In x) { return matmul(one_hot(indices, rows).to(DType::Float64), x[0]); },
               {{rows, 70}}, 3e-5);
  }
}

TEST_CASE("logic on masks alone") {
  const Tensor a = tensor({false, false, true, true});
  const Tensor b = tensor({false, true, false, true});
  CHECK(near((a & ~b) | (a == b), {1, 0, 1, 1}));
  for (const int number : {-255, 2, 256, 257}) CHECK(near(a == number, {0, 0, 0, 0}));
}

TEST_ON_EACH_DEVICE("long ranges, and random integers from wide ones") {
  for (const Int count : {4096, 5000}) {
    std::vector<double> expected(count);
    for (Int at = 0; at < count; ++at) expected[at] = 7.0 - 3.0 * at;
    CHECK(near(arange(7, 7 - 3 * count, -3, {.device = device}), expected, 0));
  }
  manual_seed(5);
  for (const int bits : {25, 40, 52}) {
    Int odd = 0;
    for (const Int value : randint(0, Int{1} << bits, {400}, {.device = device}).to_vector<Int>()) {
      odd += value % 2;
    }
    CHECK(std::abs(odd - 200) < 50);
  }
}

}  // namespace spool::test
