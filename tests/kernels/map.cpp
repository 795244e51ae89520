#include "spool/kernels/map.h"

#include <doctest/doctest.h>

#include <cfloat>
#include <cmath>

#include "kernels/arrays.h"

namespace spool::testing {
namespace {

using kernels::Formula;
using std::int64_t;

Shape with_unit_axes(Dice& dice, Shape shape) {
  for (int64_t& size : shape) size = dice.one_in(2) ? 1 : size;
  return shape;
}

TEST_CASE("a map broadcasts, converts and sums in any layout") {
  for (int seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Threads threads(dice.between(1, 3));
    Shape domain;
    for (int64_t rank = dice.between(0, 4); domain.rank() < rank;) {
      const int64_t size = dice.pick({1, 2, 3, 5, 16, 30, 150, 700});
      domain.push_back(domain.numel() * size > 30000 ? 2 : size);
    }
    const DType dtype = dice.real_dtype();
    const Array a = dice.array(domain, dtype);
    const Array b = dice.array(with_unit_axes(dice, domain), dice.one_in(3) ? DType::Int32 : dtype);
    const Array full = dice.one_in(3) ? a : dice.array(domain, dice.real_dtype());
    const Array sums = dice.array(with_unit_axes(dice, domain), dtype);
    const Values as = values_of(a), bs = values_of(b);

    kernels::Map map(dtype);
    const auto first = map.load(a);
    const auto product = map.apply(Formula::MulAdd, {first, map.load(b), map.load(0.5)});
    map.store(full, product);
    map.store(sums, map.apply(Formula::Sub, {product, first}));
    map.launch();

    Values expected(as.size()), expected_sums(sums.numel());
    for (int64_t flat = 0; flat < domain.numel(); ++flat) {
      const Shape at = position_of(flat, domain);
      expected[flat] = as[flat] * bs[flat_of(at, b.shape())] + 0.5;
      expected_sums[flat_of(at, sums.shape())] += expected[flat] - as[flat];
    }
    REQUIRE(error_between(values_of(full), expected) == 0);
    REQUIRE(error_between(values_of(sums), expected_sums) < 1e-6);
  }
}

TEST_CASE("a copy transposes a plane of any few rows or columns") {
  for (int64_t few = 1; few < 7; ++few) {
    for (const int64_t many : {7, 8, 16, 21, 600}) {
      CAPTURE(few);
      CAPTURE(many);
      const Values values = Dice(1).values(3 * many * few);
      const Array interleaved = array_of(values, {3, many, few});
      const Array planar = Array::empty({3, few, many}, DType::Float32, {});
      kernels::copy(planar, interleaved.transpose(1, 2));
      REQUIRE(values_of(planar.transpose(1, 2)) == values);
    }
  }
}

// The CPU runs some of these sequences in one loop, unless a value within is needed elsewhere.
TEST_CASE("the steps of Adam, momentum and BatchNorm match their definition, whatever is kept") {
  for (int seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Threads threads(dice.between(1, 3));
    const Shape shape{dice.pick({1, 3, 40}), dice.pick({1, 7, 8, 21, 1000})};
    Values squares = dice.values(shape.numel());
    for (double& square : squares) square *= square;
    const Array arrays[] = {dice.array(shape, DType::Float32), dice.array(shape, DType::Float32),
                            dice.array(shape, DType::Float32), array_of(squares, shape)};

    kernels::Map map(DType::Float32);
    struct Known {
      kernels::Map::Value value;
      Values expected;
    };
    const auto load = [&](int index) {
      return Known{map.load(arrays[index]), values_of(arrays[index])};
    };
    const auto number = [&](double value) {
      return Known{map.load(value), Values(shape.numel(), value)};
    };
    std::vector<Known> steps;
    const auto apply = [&](Formula formula, std::vector<Known> in, auto define) {
      in.resize(4, in[0]);
      Known out{map.apply(formula, {in[0].value, in[1].value, in[2].value, in[3].value}), {}};
      for (int64_t at = 0; at < shape.numel(); ++at) {
        out.expected.push_back(
            define(in[0].expected[at], in[1].expected[at], in[2].expected[at], in[3].expected[at]));
      }
      steps.push_back(out);
      return out;
    };
    const auto mul_add = [&](const Known& a, const Known& b, const Known& c) {
      return apply(Formula::MulAdd, {a, b, c},
                   [](double x, double y, double z, double) { return x * y + z; });
    };

    const Known p = load(0), g = load(1), m = load(2), v = load(3);
    const Known rate = dice.one_in(4) ? m : number(-0.25);
    if (seed % 4 == 0) {
      const Known mean =
          apply(Formula::Lerp, {m, g, number(seed % 8 == 0 ? 0.125 : 0.75)},
                [](double a, double b, double c, double) { return (1 - c) * a + c * b; });
      const Known square =
          apply(Formula::LerpSquare, {v, g, number(0.125)},
                [](double a, double b, double c, double) { return (1 - c) * a + c * b * b; });
      mul_add(
          apply(Formula::AdamDirection, {mean, square, number(1.5), number(0.5)},
                [](double a, double b, double c, double d) { return a / (c * std::sqrt(b) + d); }),
          rate, p);
    } else if (seed % 4 == 1) {
      mul_add(mul_add(m, number(0.875), g), rate, p);
    } else {
      const Known normal =
          apply(Formula::Normalize, {p, g, m, v},
                [](double a, double b, double c, double d) { return (a - b) * c + d; });
      if (seed % 4 == 2) mul_add(g, dice.one_in(4) ? normal : m, normal);
      if (seed % 4 == 3)
        apply(Formula::Relu, {normal}, [](double a, auto...) { return std::max(a, 0.0); });
    }

    std::vector<Array> outputs(steps.size());
    for (std::size_t step = 0; step < steps.size(); ++step) {
      if (step + 1 < steps.size() && dice.one_in(2)) continue;
      outputs[step] =
          dice.one_in(2) ? arrays[(step + seed / 4) % 4] : dice.array(shape, DType::Float32);
      map.store(outputs[step], steps[step].value);
    }
    map.launch();
    for (std::size_t step = 0; step < steps.size(); ++step) {
      if (!outputs[step].defined()) continue;
      REQUIRE(error_between(values_of(outputs[step]), steps[step].expected) < 1e-6);
    }
  }
}

TEST_CASE("a map reads all of a point's inputs before it writes") {
  const Array a = array_of({1, 2}, {2}), b = array_of({3, 4}, {2});
  kernels::Map swap(DType::Float32);
  const auto first = swap.load(a), second = swap.load(b);
  swap.store(a, second);
  swap.store(b, first);
  swap.launch();
  CHECK(values_of(a) == Values{3, 4});
  CHECK(values_of(b) == Values{1, 2});
}

TEST_CASE("twenty million ones sum exactly along any axis") {
  const Array one = array_of({1}, {1, 1});
  for (const auto& [domain, result] : {std::pair<Shape, Shape>{{20'000'001, 2}, {1, 2}},
                                       std::pair<Shape, Shape>{{2, 20'000'001}, {2, 1}}}) {
    const Array sums = Array::empty(result, DType::Float64, {});
    kernels::copy(sums, one.expand(domain));
    CHECK(values_of(sums) == Values{20'000'001, 20'000'001});
  }
}

TEST_CASE("float32 functions match the C library over their whole range") {
  const std::pair<Formula, double (*)(double)> functions[] = {{Formula::Exp, std::exp},
                                                              {Formula::Log, std::log},
                                                              {Formula::Log1p, std::log1p},
                                                              {Formula::Tanh, std::tanh},
                                                              {Formula::Erf, std::erf},
                                                              {Formula::Sin, std::sin},
                                                              {Formula::Cos, std::cos},
                                                              {Formula::Sqrt, std::sqrt},
                                                              {Formula::Floor, std::floor},
                                                              {Formula::Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }}};
  Values points = {0, 1, -1, NAN, INFINITY, -INFINITY, FLT_MAX, 88.7, 88.8, -87.3, -103};
  for (int step = -4400; step < 3800; ++step) {
    points.push_back(std::pow(10, step / 100.0));
    points.push_back(-points.back());
    points.push_back(step / 500.0);
  }
  const Array x = array_of(points, {std::ssize(points)});
  points = values_of(x);
  for (const auto& [formula, exact] : functions) {
    const Array y = Array::empty(x.shape(), DType::Float32, {});
    kernels::map(formula, DType::Float32, y, {x});
    const Values ys = values_of(y);
    const bool periodic = formula == Formula::Sin || formula == Formula::Cos;
    for (std::size_t at = 0; at < points.size(); ++at) {
      const double expected = static_cast<float>(exact(points[at]));
      const double allowed = 6e-7 * std::abs(expected) + (periodic ? 1e-7 : FLT_MIN);
      const bool close = std::isfinite(expected) ? std::abs(ys[at] - expected) <= allowed
                                                 : error_between({ys[at]}, {expected}) == 0;
      if (!close) FAIL(std::string(to_string(formula)), " of ", points[at], " gave ", ys[at]);
    }
  }
}

TEST_CASE("relu keeps NaN") {
  const Array x = array_of({NAN, -INFINITY, 0, 2}, {4});
  kernels::map(Formula::Relu, DType::Float32, x, {x});
  CHECK(error_between(values_of(x), {NAN, 0, 0, 2}) == 0);
}

}  // namespace
}  // namespace spool::testing
