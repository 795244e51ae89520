#include <algorithm>
#include <cmath>
#include <numeric>

#include "autograd/op_record.h"

namespace spool::test {
namespace {

using Values = const std::vector<double>&;

struct Axes {
  Axes(Draw& draw, const Shape& shape, bool single) : kept(shape), keepdim(draw.coin()) {
    const int only = single ? draw.axis(shape) : -1;
    const bool all = !single && draw.coin(0.25);
    Shape list;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const bool reduced = single ? axis == only : all || draw.coin();
      if (reduced) list.push_back(draw.spelled(axis, shape));
      if (reduced) kept[axis] = 1;
      if (keepdim || !reduced) result.push_back(kept[axis]);
    }
    if (!all) dims = list;
  }

  Dims dims;
  Shape kept, result;
  bool keepdim;
};

Sample reduction(Draw& draw, const Shape& shape, bool single,
                 const std::function<Tensor(const Tensor&, const Axes&)>& op,
                 const std::function<double(Values)>& definition, DType dtype = DType::Float64) {
  const Axes axes(draw, shape, single);
  return {{draw.reals(shape)},
          [=](In x) { return op(x[0], axes); },
          [=](Ref x) {
            const auto value = [&](At at) { return definition(group(x[0], at, axes.kept)); };
            return typed(reshaped(generate(axes.kept, value), axes.result), dtype);
          }};
}

// An op that turns each line into one of `length` values.
Sample along(Draw& draw, const Shape& shape, int axis, Int length,
             const std::function<Tensor(const Tensor&, int)>& op,
             const std::function<double(Values, Int)>& definition, DType dtype = DType::Float64) {
  return {{draw.reals(shape)},
          [op, dim = draw.spelled(axis, shape)](In x) { return op(x[0], dim); },
          [=](Ref x) {
            const auto value = [&](At at) { return definition(line(x[0], at, axis), at[axis]); };
            return typed(generate(with(shape, axis, length), value), dtype);
          }};
}

Sample along(Draw& draw, const std::function<Tensor(const Tensor&, int)>& op,
             const std::function<double(Values, Int)>& definition, DType dtype = DType::Float64) {
  const Shape shape = draw.shape(1);
  const int axis = draw.axis(shape);
  return along(draw, shape, axis, shape[axis], op, definition, dtype);
}

double log_sum_exp(Values values) {
  double sum = 0;
  for (const double value : values) sum += std::exp(value);
  return std::log(sum);
}

std::vector<Int> sorted_positions(Values values, bool descending) {
  std::vector<Int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](Int a, Int b) {
    return descending ? values[a] > values[b] : values[a] < values[b];
  });
  return order;
}

using X = const Tensor&;
using On = const Axes&;

}  // namespace

OP_RECORD("sum") {
  return reduction(
      draw, draw.shape(), false, [](X x, On on) { return sum(x, on.dims, on.keepdim); }, total);
}

OP_RECORD("sum_to") {
  const Shape shape = draw.shape();
  const Shape target = draw.smaller(shape);
  return {{draw.reals(shape)},
          [=](In x) { return sum_to(x[0], target); },
          [=](Ref x) {
            Dense sums(target);
            for_each_position(shape, [&](At at) { sums[at] += x[0][at]; });
            return sums;
          }};
}

OP_RECORD("mean") {
  return reduction(
      draw, draw.nonempty_shape(), false, [](X x, On on) { return mean(x, on.dims, on.keepdim); },
      average);
}

OP_RECORD("var") {
  return reduction(
      draw, draw.nonempty_shape(), false,
      [](X x, On on) { return var(x, on.dims, {0, on.keepdim}); },
      [](Values v) { return squared_deviations(v) / v.size(); });
}

OP_RECORD("any and all") {
  return reduction(
      draw, draw.shape(), false,
      [](X x, On on) {
        return any(x > 1.5, on.dims, on.keepdim) + all(x > -1.5, on.dims, on.keepdim) * 2;
      },
      [](Values v) {
        return std::any_of(v.begin(), v.end(), [](double a) { return a > 1.5; }) +
               std::all_of(v.begin(), v.end(), [](double a) { return a > -1.5; }) * 2;
      },
      DType::Int64);
}

OP_RECORD("logsumexp") {
  return reduction(
      draw, draw.nonempty_shape(1), true,
      [](X x, On on) { return logsumexp(x, on.dims.list[0], on.keepdim); }, log_sum_exp);
}

OP_RECORD("max and min along an axis") {
  return reduction(
      draw, draw.nonempty_shape(1), true,
      [](X x, On on) {
        const Int dim = on.dims.list[0];
        return max(x, dim, on.keepdim).values * 3 + min(x, dim, on.keepdim).values;
      },
      [](Values v) { return std::ranges::max(v) * 3 + std::ranges::min(v); });
}

OP_RECORD("argmax and argmin") {
  return reduction(
      draw, draw.nonempty_shape(1), true,
      [](X x, On on) {
        const Int dim = on.dims.list[0];
        return argmax(x, dim, on.keepdim) * 100 + argmin(x, dim, on.keepdim);
      },
      [](Values v) { return sorted_positions(v, true)[0] * 100 + sorted_positions(v, false)[0]; },
      DType::Int64);
}

OP_RECORD("extremes of all elements") {
  return {{draw.reals(draw.nonempty_shape())},
          [](In x) { return max(x[0]) * 3 + min(x[0]) + argmax(x[0]) - argmin(x[0]) * 2; },
          [](Ref x) {
            Values v = x[0].values;
            return generate({}, [&](At) {
              return std::ranges::max(v) * 3 + std::ranges::min(v) + sorted_positions(v, true)[0] -
                     sorted_positions(v, false)[0] * 2;
            });
          }};
}

OP_RECORD("softmax") {
  return along(
      draw, [](X x, int dim) { return softmax(x, dim); },
      [](Values v, Int at) { return std::exp(v[at] - log_sum_exp(v)); });
}

OP_RECORD("log_softmax") {
  return along(
      draw, [](X x, int dim) { return log_softmax(x, dim); },
      [](Values v, Int at) { return v[at] - log_sum_exp(v); });
}

OP_RECORD("cumsum") {
  return along(
      draw, [](X x, int dim) { return cumsum(x, dim); },
      [](Values v, Int at) { return std::accumulate(v.begin(), v.begin() + at + 1, 0.0); });
}

OP_RECORD("flip") {
  return along(
      draw, [](X x, int dim) { return flip(x, dim); },
      [](Values v, Int at) { return v[v.size() - 1 - at]; });
}

OP_RECORD("sort") {
  const bool descending = draw.coin();
  return along(
      draw, [=](X x, int dim) { return sort(x, dim, descending).values; },
      [=](Values v, Int at) { return v[sorted_positions(v, descending)[at]]; });
}

OP_RECORD("topk") {
  const Shape shape = draw.shape(1);
  const int axis = draw.axis(shape);
  const Int k = draw.between(0, shape[axis]);
  const bool largest = draw.coin();
  return along(
      draw, shape, axis, k, [=](X x, int dim) { return topk(x, k, dim, largest).values; },
      [=](Values v, Int at) { return v[sorted_positions(v, largest)[at]]; });
}

TEST_ON_EACH_DEVICE("sorting is stable at every length, and puts NaN last") {
  Draw draw(1);
  for (const Int length : {1, 63, 64, 700, 2500}) {
    for (const DType dtype : {DType::Float32, DType::Float64, DType::Int64}) {
      const Dense x = generate({length}, [&](At) { return draw.between(-300, 300); });
      const Tensor values = tensor(x.values, {dtype, device});
      const bool descending = draw.coin();
      std::vector<Int> order = sorted_positions(x.values, descending);
      CHECK(argsort(values, 0, descending).to_vector<Int>() == order);
      order.resize(length / 40 + 1);
      CHECK(topk(values, std::ssize(order), 0, descending).indices.to_vector<Int>() == order);
    }
  }
  const Tensor odd = tensor<float>({-NAN, 0, INFINITY, -0.0F, -INFINITY}, {.device = device});
  CHECK(near(argsort(odd), {4, 1, 3, 2, 0}));
}

TEST_ON_EACH_DEVICE("cumsum carries its total along long and wide tensors") {
  for (const Shape& shape : {Shape{2, 9001, 1}, Shape{2, 5, 300}, Shape{1, 3000, 3}}) {
    const Tensor x = ones(shape, {.device = device, .requires_grad = true});
    const Tensor sums = cumsum(x, 1);
    sum(sums).backward();
    CHECK(near(sums, generate(shape, [](At at) { return at[1] + 1; }).values, 0));
    CHECK(near(x.grad(), generate(shape, [&](At at) { return shape[1] - at[1]; }).values, 0));
  }
  CHECK(near(cumsum(arange(4, {.device = device}) > 0, 0), {0, 1, 2, 3}));
}

TEST_ON_EACH_DEVICE("20 million ones sum exactly along any axis") {
  if (device.type() == DeviceType::Sim) return;  // Too slow; the GPU tests cover its long sums.
  constexpr Int count = 20'000'000;
  const Tensor x = ones({2 * count}, {.device = device});
  CHECK(near(sum(x), {2.0 * count}, 0));
  CHECK(near(sum(x.reshape({count, 2}), 0), {count, count}, 0));
  CHECK(near(sum(x.reshape({2, count}), 1), {count, count}, 0));
  CHECK(near(mean(x.slice(0, 0, count)), {1}, 0));
}

TEST_ON_EACH_DEVICE("var divides by one less than the count, and is accurate far from zero") {
  CHECK(near(var(tensor<float>({1, 2, 4}, {.device = device})), {7.0 / 3}));
  CHECK(near(var(tensor<float>({1, 2, 4}, {.device = device}) + 8e6), {7.0 / 3}));
  CHECK(near(logsumexp(tensor<float>({1000, 1000}, {.device = device}), 0), {1000 + std::log(2)}));
}

TEST_CASE("reductions refuse bad input") {
  const Tensor x = ones({2, 3});
  CHECK_ERROR(ShapeError, sum(x, 2), "sum got the axis 2", "-2 to 1");
  CHECK_ERROR(ShapeError, mean(x, {1, -1}), "an axis twice");
  CHECK_ERROR(ShapeError, sum_to(x, {2}), "broadcasts to [2, 3]");
  CHECK_ERROR(ShapeError, max(ones({0})), "no values");
  CHECK_ERROR(ShapeError, argmin(ones({2, 0}), 1), "no values");
  CHECK_ERROR(DTypeError, mean(arange(3)), "floating-point", "to(DType::Float32)");
  CHECK_ERROR(DTypeError, softmax(arange(3), 0), "float32 or float64");
  CHECK_ERROR(ValueError, topk(x, 4), "k from 0 to 3, not 4");
}

}  // namespace spool::test
