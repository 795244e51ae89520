#include <algorithm>
#include <cmath>

#include "autograd/op_record.h"

namespace spool::test {
namespace {

Sample unary(Dense input, std::function<Tensor(In)> op, std::function<double(double)> definition) {
  return {{std::move(input)}, std::move(op), [definition = std::move(definition)](Ref x) {
            return generate(x[0].shape, [&](At at) { return definition(x[0][at]); });
          }};
}

// Operands from `least` to 2, one of which has the full shape.
Sample broadcast(Draw& draw, int count, double least, std::function<Tensor(In)> op,
                 double (*definition)(double, double, double), DType dtype = DType::Float64) {
  const Shape shape = draw.shape();
  const Int largest = draw.between(0, count - 1);
  std::vector<Dense> inputs;
  inputs.reserve(count);
  for (int index = 0; index < count; ++index) {
    inputs.push_back(draw.reals(index == largest ? shape : draw.smaller(shape), least));
  }
  return {inputs, std::move(op), [=](Ref x) {
            const auto value = [&](At at) { return definition(x[0][at], x[1][at], x.back()[at]); };
            return typed(generate(shape, value), dtype);
          }};
}

double logistic(double v) { return 1 / (1 + std::exp(-v)); }

}  // namespace

#define UNARY(title, least, expression, definition)     \
  OP_RECORD(title) {                                    \
    return unary(                                       \
        draw.reals(draw.shape(), least, 3),             \
        [](In in) {                                     \
          const Tensor& x = in[0];                      \
          return expression;                            \
        },                                              \
        [](double v) -> double { return definition; }); \
  }

UNARY("neg", -3, -x, -v)
UNARY("abs", -3, abs(x), std::abs(v))
UNARY("sign", -3, sign(x), (v > 0) - (v < 0))
UNARY("floor", -3, floor(x), std::floor(v))
UNARY("square", -3, square(x), (v * v))
UNARY("sqrt", 0.1, sqrt(x), std::sqrt(v))
UNARY("rsqrt", 0.1, rsqrt(x), 1 / std::sqrt(v))
UNARY("exp", -3, exp(x), std::exp(v))
UNARY("log", 0.1, log(x), std::log(v))
UNARY("log1p", -0.5, log1p(x), std::log1p(v))
UNARY("erf", -3, erf(x), std::erf(v))
UNARY("sin", -3, sin(x), std::sin(v))
UNARY("cos", -3, cos(x), std::cos(v))
UNARY("relu", -3, relu(x), std::max(v, 0.0))
UNARY("relu_", -3, x.clone().relu_(), std::max(v, 0.0))
UNARY("leaky_relu", -3, leaky_relu(x, 0.2), v > 0 ? v : 0.2 * v)
UNARY("tanh", -3, tanh(x), std::tanh(v))
UNARY("sigmoid", -3, sigmoid(x), logistic(v))
UNARY("softplus", -3, softplus(x), std::log(1 + std::exp(v)))
UNARY("silu", -3, silu(x), (v * logistic(v)))
UNARY("gelu", -3, gelu(x), v * 0.5 * std::erfc(-v / std::sqrt(2.0)))
UNARY("clamp", -3, clamp(x, -1, 0.5), std::clamp(v, -1.0, 0.5))
UNARY("clamp from above", -3, clamp(x, std::nullopt, 1), std::min(v, 1.0))
UNARY("arithmetic with numbers", 0.5, (2 - x) * 3 + 1.5 / x - x / 4, (2 - v) * 3 + 1.5 / v - v / 4)
UNARY("writes of numbers", -3, x.clone().add_(1).mul_(3).sub_(2).div_(4), ((v + 1) * 3 - 2) / 4)
UNARY("whole powers", -3, pow(x, 0) + pow(x, 1) + pow(x, 2) + pow(x, 3) + pow(x, 4) / 8,
      1 + v + v * v + v * v * v + v * v * v * v / 8)
UNARY("real powers", 0.2, pow(x, -1.5) + pow(2, x), std::pow(v, -1.5) + std::exp2(v))
UNARY("maximum with a number", -3, maximum(x, 0.5), std::max(v, 0.5))
UNARY("clone and contiguous", -3, x.clone() + x.contiguous(), 2 * v)
UNARY("to another device and back", -3, x.to("cpu").to(x.device()), v)
UNARY("fill_", -3, x.clone().fill_(2), 2 + 0 * v)

#define BROADCAST(title, count, least, expression, ...)                                       \
  OP_RECORD(title) {                                                                          \
    return broadcast(                                                                         \
        draw, count, least, [](In x) { return expression; },                                  \
        [](double a, double b, [[maybe_unused]] double c) -> double { return __VA_ARGS__; }); \
  }

BROADCAST("add", 2, -2, x[0] + x[1], a + b)
BROADCAST("sub", 2, -2, x[0] - x[1], a - b)
BROADCAST("mul", 2, -2, x[0] * x[1], (a * b))
BROADCAST("div", 2, 0.3, x[0] / x[1], a / b)
BROADCAST("pow", 2, 0.3, pow(x[0], x[1]), std::pow(a, b))
BROADCAST("maximum", 2, -2, maximum(x[0], x[1]), std::max(a, b))
BROADCAST("minimum", 2, -2, minimum(x[0], x[1]), std::min(a, b))
BROADCAST("lerp", 3, -2, lerp(x[0], x[1], x[2]), a + (b - a) * c)
BROADCAST("lerp by a number", 2, -2, lerp(x[0], x[1], 0.25), a + (b - a) / 4)
BROADCAST("where", 3, -2, where(x[0] > 0, x[1], x[2]), a > 0 ? b : c)
BROADCAST("masked_fill", 2, -2, masked_fill(x[0] + x[1], x[1] < 0, 7), b < 0 ? 7 : a + b)
BROADCAST("add_ and sub_", 2, -2, (x[0] * x[1]).add_(x[0]).sub_(x[1]), a* b + a - b)
BROADCAST("mul_ and div_", 2, 0.3, (x[0] + x[1]).mul_(x[0]).div_(x[1]), (a + b) * a / b)
BROADCAST("copy_", 2, -2, (x[0] + x[1]).copy_(x[1]), 0 * a + b)

OP_RECORD("comparisons and logic") {
  return broadcast(
      draw, 2, -2,
      [](In x) {
        const Tensor a = floor(x[0]);
        const Tensor b = floor(x[1]);
        return (a == b) * 1 + (a != b) * 2 + (a < b) * 4 + (a <= b) * 8 + (a > b) * 16 +
               (a >= b) * 32 + ((0 < a) & (0 >= b)) * 64 + (~(0 > a) | (1 == b)) * 128;
      },
      [](double x, double y, double) -> double {
        const double a = std::floor(x);
        const double b = std::floor(y);
        return (a == b) + (a != b) * 2 + (a < b) * 4 + (a <= b) * 8 + (a > b) * 16 + (a >= b) * 32 +
               (0 < a && 0 >= b) * 64 + (a >= 0 || b == 1) * 128;
      },
      DType::Int64);
}

OP_RECORD("dropout") {
  const Shape shape = draw.shape();
  const bool in_place = draw.coin();
  manual_seed(5);
  const std::vector<double> uniform = rand(shape).to_vector<double>();
  return {{draw.reals(shape)},
          [=](In x) {
            manual_seed(5);
            return in_place ? dropout_(x[0].clone(), 0.25) : dropout(x[0], 0.25);
          },
          [=](Ref x) {
            return generate(shape, [&](At at) {
              return uniform[x[0].offset(at)] < 0.25 ? 0 : x[0][at] / 0.75;
            });
          }};
}

TEST_ON_EACH_DEVICE("relu keeps NaN, alone or fused") {
  const Tensor x = tensor<float>({NAN, -INFINITY, 0, 2}, {.device = device});
  CHECK(near(relu(x), {NAN, 0, 0, 2}));
  CHECK(near(relu(x * 1) + 0, {NAN, 0, 0, 2}));
  CHECK(near(relu(linear(x.unsqueeze(1), ones({1, 1}, {.device = device}))), {NAN, 0, 0, 2}));
  CHECK(near(isnan(x), {1, 0, 0, 0}));
  CHECK(near(isfinite(x), {0, 0, 1, 1}));
}

TEST_ON_EACH_DEVICE("gradients at kinks are PyTorch's") {
  const auto slope = [&](const std::function<Tensor(const Tensor&)>& op) {
    const Tensor x = tensor<float>({0, 1}, {.device = device, .requires_grad = true});
    sum(op(x)).backward();
    return x.grad();
  };
  CHECK(near(slope([](const Tensor& x) { return relu(x) + abs(x); }), {0, 2}));
  CHECK(near(slope([](const Tensor& x) { return maximum(x, 1); }), {0, 0.5}));
  CHECK(near(slope([](const Tensor& x) { return clamp(x, 0, 1); }), {1, 1}));
  CHECK(near(slope([](const Tensor& x) { return pow(x, 0) + pow(x, zeros_like(x)); }), {0, 0}));
  CHECK(near(slope([](const Tensor& x) { return pow(0, x + 1); }), {0, 0}));
  CHECK(near(slope([](const Tensor& x) { return max(x * 0 + x - x.detach()); }), {0.5, 0.5}));
}

TEST_ON_EACH_DEVICE("dtypes promote as in PyTorch") {
  const Tensor ints = arange(3, {.device = device});
  const Tensor floats = ints.to(DType::Float32);
  CHECK((ints + 1).dtype() == DType::Int64);
  CHECK((ints + 0.5).dtype() == DType::Float32);
  CHECK(near(ints / 2, {0, 0.5, 1}));
  CHECK((floats + tensor(1.0)).dtype() == DType::Float32);
  CHECK((ints + tensor(1.0)).dtype() == DType::Float64);
  CHECK((floats + floats.to(DType::Float64)).dtype() == DType::Float64);
  CHECK((floats.to(DType::Float16) + floats.to(DType::BFloat16)).dtype() == DType::Float32);
  CHECK(near((ints > 0) + (ints > 1), {0, 1, 1}));
  CHECK(pow(ints + 1, 39).to_vector<Int>().back() == 4052555153018976267);
  CHECK(masked_fill(ints, ints == 1, 7.0).dtype() == DType::Int64);

  const Tensor narrow = ones({3}, {.device = device, .requires_grad = true});
  const Tensor number = tensor(2.0, {.requires_grad = true});
  sum(narrow * ints.to(DType::Float64) * number).backward();
  CHECK(narrow.grad().dtype() == DType::Float32);
  CHECK(near(narrow.grad(), {0, 2, 4}));
  CHECK(number.grad().device() == Device());
  CHECK(near(number.grad(), {3}));
}

TEST_ON_EACH_DEVICE("powers of integers are exact") {
  using Integers = std::vector<std::int64_t>;
  const Tensor bases = tensor(Integers{3, -3, 0, 7, -1, 2}, {.device = device});
  const Tensor exponents =
      tensor(Integers{17, 39, 0, 22, 1'000'000'000'001, 62}, {.device = device});
  CHECK(pow(bases, exponents).dtype() == DType::Int64);
  CHECK(pow(bases, exponents).to_vector<std::int64_t>() ==
        Integers{129140163, -4052555153018976267, 1, 3909821048582988049, -1, 1LL << 62});
  CHECK(pow(3, exponents.slice(0, 0, 3)).to_vector<std::int64_t>() ==
        Integers{129140163, 4052555153018976267, 1});
  const Tensor narrow = tensor({3, 19}, {.device = device});
  CHECK(pow(3, narrow).dtype() == DType::Int32);
  CHECK(pow(3, narrow).to_vector<std::int64_t>() == Integers{27, 1162261467});
  CHECK(pow(bases.slice(0, 0, 0), exponents.slice(0, 0, 0)).numel() == 0);
  CHECK(near(pow(2.0, -narrow), {0.125, 0x1p-19}));
  CHECK_ERROR(ValueError, pow(2, -narrow), "2 of 2 are negative");
  CHECK_ERROR(ValueError, pow(bases, bases), "2 of 6 are negative", "Float32");
}

TEST_CASE("elementwise ops refuse bad input") {
  const Tensor x = ones({2, 3});
  CHECK_ERROR(ShapeError, x + ones({4}), "[2, 3]", "[4]", "add", "elementwise_test.cpp:");
  CHECK_ERROR(ShapeError, ones({3}).add_(x), "add_", "does not fit into [3]");
  CHECK_ERROR(ShapeError, ones({3}).copy_(x), "cannot broadcast the source");
  CHECK_ERROR(DTypeError, arange(3).div_(2), "float32 result", "int64");
  CHECK_ERROR(DTypeError, where(x, 1, 0), "condition as bool");
  CHECK_ERROR(DTypeError, x & x, "as bool");
  CHECK_ERROR(DTypeError, -(x > 0), "use ~");
  CHECK_ERROR(DTypeError, dropout(arange(3)), "floating-point");
  CHECK_ERROR(ValueError, dropout(x, 1.5), "probability from 0 to 1, not 1.5");
  CHECK_ERROR(ValueError, dropout(x, NAN), "probability");
  CHECK_ERROR(ValueError, clamp(x, std::nullopt), "bound");
  CHECK_ERROR(ValueError, pow(arange(3), -1), "at least 0");
  CHECK_ERROR(ValueError, x + Tensor(), "empty handle", "elementwise_test.cpp:");
}

}  // namespace spool::test
