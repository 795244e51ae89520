#pragma once

// Plain float64 arrays, in which tests state what an op should give. They share no code with ops.

#include <functional>
#include <vector>

#include "spool/dtype.h"
#include "spool/shape.h"

namespace spool::test {

using Int = std::int64_t;
using Position = Shape;

struct Dense {
  Dense() = default;
  explicit Dense(const Shape& sizes) : shape(sizes), values(sizes.numel()) {}

  /// Positions line up from the last axis, and axes of size 1 broadcast.
  Int offset(const Position& at) const;
  double operator[](const Position& at) const { return values.at(offset(at)); }
  double& operator[](const Position& at) { return values.at(offset(at)); }

  Shape shape;
  std::vector<double> values;
  DType dtype = DType::Float64;  ///< Or Int64 or Bool, for what has no gradient.
  bool constant = false;         ///< Real, but not to be differentiated.
};

/// In row-major order.
void for_each_position(const Shape& shape, const std::function<void(const Position&)>& visit);
Dense generate(const Shape& shape, const std::function<double(const Position&)>& value);

/// The position, or shape, with one entry changed.
Position with(Position at, int axis, Int value);

/// The values on the line through `at` along an axis.
std::vector<double> line(const Dense& x, const Position& at, int axis);

/// The values that agree with `at` on the axes where `kept` has the size of x.
std::vector<double> group(const Dense& x, const Position& at, const Shape& kept);

double total(const std::vector<double>& values);
double average(const std::vector<double>& values);
double squared_deviations(const std::vector<double>& values);
Dense reshaped(Dense x, const Shape& shape);
Dense typed(Dense x, DType dtype);

}  // namespace spool::test
