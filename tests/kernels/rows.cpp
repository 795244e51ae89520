// Kernels along rows against their definitions, at lengths around every vector's size.

#include "spool/kernels/rows.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/arrays.h"

namespace spool::testing {
namespace {

/// Rows in any layout, or contiguous ones with one value that is not finite.
Array random_rows(Dice& dice, int seed, DType dtype) {
  const Shape shape{dice.pick({1, 3, 19}), seed % 25 == 0 ? 1100 : 1 + seed % 70};
  if (dtype == DType::Int64 || dice.one_in(2)) return dice.array(shape, dtype);
  const double oddities[] = {NAN, INFINITY, -INFINITY};
  Values values = dice.values(shape.numel());
  values[dice.between(0, shape.numel() - 1)] = oddities[dice.between(0, 2)];
  return array_of(values, shape, dtype);
}

TEST_CASE("rows of any length give the softmax of its definition") {
  for (int seed = 0; seed < 280; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Array x = random_rows(dice, seed, dice.real_dtype());
    const Array y = dice.array(x.shape(), x.dtype());
    const bool log = dice.one_in(2);
    kernels::softmax(log ? kernels::SoftmaxForm::Log : kernels::SoftmaxForm::Plain, y, x);

    Values expected = values_of(x);
    const std::size_t length = x.shape()[1];
    for (std::size_t first = 0; first < expected.size(); first += length) {
      const std::span row(&expected[first], length);
      const double top = std::ranges::max(row);
      double sum = 0;
      for (const double value : row) sum += std::exp(value - top);
      for (double& value : row) {
        value = log ? value - top - std::log(sum) : std::exp(value - top) / sum;
      }
    }
    REQUIRE(error_between(values_of(y), expected) < (x.dtype() == DType::Float32 ? 1e-6 : 1e-14));
  }
}

TEST_CASE("rows of any length give their first extreme, or their first NaN") {
  for (int seed = 0; seed < 280; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Array x = random_rows(dice, seed, dice.one_in(4) ? DType::Int64 : dice.real_dtype());
    const Array extremes = dice.array({x.shape()[0]}, x.dtype());
    const Array indices = dice.array({x.shape()[0]}, DType::Int64);
    const bool largest = dice.one_in(2);
    kernels::extreme(largest ? kernels::Extreme::Max : kernels::Extreme::Min, extremes, indices, x);

    const Values values = values_of(x);
    const std::size_t length = x.shape()[1];
    Values winners, places;
    for (std::size_t first = 0; first < values.size(); first += length) {
      const std::span row(&values[first], length);
      auto winner = std::ranges::find_if(row, [](double value) { return std::isnan(value); });
      if (winner == row.end()) {
        winner = largest ? std::ranges::max_element(row) : std::ranges::min_element(row);
      }
      winners.push_back(*winner);
      places.push_back(static_cast<double>(winner - row.begin()));
    }
    REQUIRE(values_of(indices) == places);
    REQUIRE(error_between(values_of(extremes), winners) == 0);
  }
}

}  // namespace
}  // namespace spool::testing
