// Matrix products and norms.

#include <cmath>

#include "autograd/op_record.h"

namespace spool::test {
namespace {

Shape joined(Shape shape, const Shape& more) {
  for (const Int size : more) shape.push_back(size);
  return shape;
}

constexpr double eps = 0.01;

double standardised(const Dense& x, At at, const Shape& kept) {
  const std::vector<double> values = group(x, at, kept);
  return (x[at] - average(values)) / std::sqrt(squared_deviations(values) / values.size() + eps);
}

Shape per_channel(const Shape& shape) { return with(Shape::filled(shape.rank(), 1), 1, shape[1]); }

}  // namespace

OP_RECORD("matmul") {
  const Shape batch = draw.shape(0, 2);
  const Int rows = draw.size_or_zero(5);
  const Int inner = draw.size_or_zero(20);
  const Int columns = draw.size_or_zero(5);
  const bool first_is_full = draw.coin();
  const Shape other = draw.smaller(batch);
  return {{draw.reals(joined(first_is_full ? batch : other, {rows, inner})),
           draw.reals(joined(first_is_full ? other : batch, {inner, columns}))},
          [](In x) { return matmul(x[0], x[1]); },
          [=](Ref x) {
            return generate(joined(batch, {rows, columns}), [&](At at) {
              double sum = 0;
              for (Int k = 0; k < inner; ++k) {
                sum += x[0][with(at, at.rank() - 1, k)] * x[1][with(at, at.rank() - 2, k)];
              }
              return sum;
            });
          }};
}

OP_RECORD("matmul with vectors") {
  const Shape shape = {draw.between(1, 3), draw.between(1, 5), draw.between(1, 5)};
  return {{draw.reals({shape[1]}), draw.reals(shape), draw.reals({shape[2]})},
          [](In x) { return matmul(matmul(x[0], x[1]), x[2]) + matmul(x[0], x[0]); },
          [=](Ref x) {
            Dense y({shape[0]});
            for_each_position(shape, [&](At at) {
              const double left = x[0][{at[1]}];
              y[{at[0]}] += left * x[1][at] * x[2][at] + (at[2] == 0 ? left * left : 0);
            });
            return y;
          }};
}

OP_RECORD("linear") {
  const Shape batch = draw.shape(0, 2);
  const Int in = draw.size_or_zero(20);
  const Int out = draw.size_or_zero(20);
  const bool biased = draw.coin();
  return {{draw.reals(joined(batch, {in})), draw.reals({out, in}), draw.reals({out})},
          [=](In x) { return linear(x[0], x[1], biased ? x[2] : Tensor()); },
          [=](Ref x) {
            return generate(joined(batch, {out}), [&](At at) {
              double sum = biased ? x[2][at] : 0;
              for (Int k = 0; k < in; ++k)
                sum += x[0][with(at, batch.rank(), k)] * x[1][{at.back(), k}];
              return sum;
            });
          }};
}

OP_RECORD("batch_norm in training") {
  Shape shape = draw.shape(2);
  if (shape[0] == 1) shape[0] = 2;
  const bool affine = draw.coin(0.7);
  return {{draw.reals(shape), draw.reals({shape[1]}), draw.reals({shape[1]})},
          [=](In x) {
            return batch_norm(x[0], {}, {}, affine ? x[1] : Tensor(), affine ? x[2] : Tensor(),
                              true, 0.1, eps);
          },
          [=](Ref x) {
            return generate(shape, [&](At at) {
              const double unit = standardised(x[0], at, per_channel(shape));
              return affine ? unit * x[1][{at[1]}] + x[2][{at[1]}] : unit;
            });
          }};
}

OP_RECORD("batch_norm in evaluation") {
  const Shape shape = draw.shape(2);
  const Shape channels = {shape[1]};
  return {{draw.reals(shape), draw.constants(channels), draw.constants(channels, 0.1),
           draw.reals(channels), draw.reals(channels)},
          [=](In x) { return batch_norm(x[0], x[1], x[2], x[3], x[4], false, 0.1, eps); },
          [=](Ref x) {
            return generate(shape, [&](At at) {
              const Position c = {at[1]};
              return (x[0][at] - x[1][c]) / std::sqrt(x[2][c] + eps) * x[3][c] + x[4][c];
            });
          }};
}

OP_RECORD("layer_norm") {
  const Shape batch = draw.shape(0, 2);
  const Shape last = draw.nonempty_shape(1, batch.numel() > 8 ? 1 : 2);
  const Shape shape = joined(batch, last);
  return {{draw.reals(shape), draw.reals(last), draw.reals(last)},
          [=](In x) { return layer_norm(x[0], last, x[1], x[2], eps); },
          [=](Ref x) {
            const Shape kept = joined(batch, Shape::filled(last.rank(), 1));
            return generate(
                shape, [&](At at) { return standardised(x[0], at, kept) * x[1][at] + x[2][at]; });
          }};
}

OP_RECORD("group_norm") {
  const Int groups = draw.between(1, 3);
  const Shape split = {draw.size_or_zero(3), groups, draw.between(1, 3), draw.between(1, 6)};
  const Shape shape = {split[0], groups * split[2], split[3]};
  return {{draw.reals(shape), draw.reals({shape[1]}), draw.reals({shape[1]})},
          [=](In x) { return group_norm(x[0], groups, x[1], x[2], eps); },
          [=](Ref x) {
            const Dense grouped = reshaped(x[0], split);
            const auto value = [&](At at) {
              const Position c = {at[1] * split[2] + at[2]};
              return standardised(grouped, at, {split[0], groups, 1, 1}) * x[1][c] + x[2][c];
            };
            return reshaped(generate(split, value), shape);
          }};
}

TEST_ON_EACH_DEVICE("batch_norm moves the running statistics, with an unbiased variance") {
  const Tensor running_mean = zeros({1}, {.device = device});
  const Tensor running_var = ones({1}, {.device = device});
  const Tensor x = tensor<float>({0, 2, 10, 12}, {.device = device}).unsqueeze(1);
  CHECK(near(batch_norm(x, running_mean, running_var, {}, {}, true), {-1.177, -0.784, 0.784, 1.177},
             1e-3));
  CHECK(near(running_mean, {0.6}));
  CHECK(near(running_var, {0.9 + 0.1 * 104 / 3}));
}

TEST_ON_EACH_DEVICE("norms are as accurate far from zero as near it") {
  // Multiples of 1/128, which float32 still holds after 50,000 is added.
  const Tensor centred = randint(-8, 9, {6, 4, 50}, {DType::Float32, device}) / 128;
  const Tensor weights = randn({6, 4, 50}, {.device = device});
  const std::function<Tensor(const Tensor&)> norms[] = {
      [](const Tensor& x) { return batch_norm(x, {}, {}, {}, {}, true); },
      [](const Tensor& x) { return layer_norm(x, {50}); },
      [](const Tensor& x) { return group_norm(x, 2); }};
  for (const auto& norm : norms) {
    const Tensor exact = centred.to(DType::Float64).requires_grad_();
    const Tensor far = (centred + 50'000).requires_grad_();
    CHECK(matches(norm(far), norm(exact), 3e-6));
    sum(norm(exact) * weights).backward();
    sum(norm(far) * weights).backward();
    CHECK(matches(far.grad(), exact.grad(), 2e-5));
  }
}

TEST_ON_EACH_DEVICE("one spike costs a norm no accuracy, wherever it is") {
  for (const Int at : {0, 1024, 2048, 3072}) {
    const Tensor x = randn({1, 1, 4096}, {.device = device});
    x.slice(2, at, at + 1).fill_(3000);
    const Tensor exact = layer_norm(x.to(DType::Float64), {4096});
    CHECK(matches(layer_norm(x, {4096}), exact));
    CHECK(matches(batch_norm(x, {}, {}, {}, {}, true), exact));
  }
}

TEST_CASE("products and norms refuse bad input") {
  const Tensor x = ones({2, 3});
  CHECK_ERROR(ShapeError, matmul(x, x), "[2, 3] by [2, 3]", "transpose(-1, -2)");
  CHECK_ERROR(ShapeError, matmul(x, ones({})), "at least one axis");
  CHECK_ERROR(ShapeError, matmul(ones({2, 1, 1}), ones({3, 1, 1})), "do not broadcast");
  CHECK_ERROR(DTypeError, matmul(arange(3), arange(3)), "float32 or float64", "int64");
  CHECK_ERROR(ShapeError, linear(x, ones({3})), "weight [out, in]");
  CHECK_ERROR(ShapeError, linear(x, x, ones({3})), "bias in the shape [2]");
  CHECK_ERROR(ShapeError, batch_norm(ones({1, 3}), {}, {}, {}, {}, true), "two or more", "eval()");
  CHECK_ERROR(ShapeError, batch_norm(ones({2, 9, 3}), ones({3}), ones({3})), "transpose(1, 2)");
  CHECK_ERROR(ShapeError, batch_norm(ones({3}), {}, {}), "[batch, channels, ...]");
  CHECK_ERROR(ValueError, batch_norm(x, {}, {}), "running mean");
  CHECK_ERROR(ValueError, batch_norm(x, {}, {}, {}, {}, true, 2), "momentum");
  CHECK_ERROR(ShapeError, layer_norm(x, {2}), "ends in [2]");
  CHECK_ERROR(ValueError, layer_norm(x, {3}, {}, {}, -1), "eps");
  CHECK_ERROR(ShapeError, group_norm(x, 2), "3 channels into 2 groups");
}

}  // namespace spool::test
