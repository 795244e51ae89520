#include "dense.h"

#include <numeric>

namespace spool::test {

Int Dense::offset(const Position& at) const {
  Int flat = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    flat = flat * shape[axis] + (shape[axis] == 1 ? 0 : at[at.rank() - shape.rank() + axis]);
  }
  return flat;
}

void for_each_position(const Shape& shape, const std::function<void(const Position&)>& visit) {
  Position at = Shape::filled(shape.rank(), 0);
  for (Int left = shape.numel(); left > 0; --left) {
    visit(at);
    for (int axis = shape.rank() - 1; axis >= 0 && ++at[axis] == shape[axis]; --axis) at[axis] = 0;
  }
}

Dense generate(const Shape& shape, const std::function<double(const Position&)>& value) {
  Dense result(shape);
  std::size_t next = 0;
  for_each_position(shape, [&](const Position& at) { result.values[next++] = value(at); });
  return result;
}

Position with(Position at, int axis, Int value) {
  at[axis] = value;
  return at;
}

std::vector<double> line(const Dense& x, const Position& at, int axis) {
  return group(x, at, with(x.shape, axis, 1));
}

std::vector<double> group(const Dense& x, const Position& at, const Shape& kept) {
  Shape free = x.shape;
  for (int axis = 0; axis < free.rank(); ++axis) {
    if (kept[axis] == x.shape[axis]) free[axis] = 1;
  }
  return generate(free,
                  [&](Position inside) {
                    for (int axis = 0; axis < free.rank(); ++axis) {
                      if (free[axis] == 1) inside[axis] = at[axis];
                    }
                    return x[inside];
                  })
      .values;
}

double total(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

double average(const std::vector<double>& values) { return total(values) / values.size(); }

double squared_deviations(const std::vector<double>& values) {
  const double mean = average(values);
  double sum = 0;
  for (const double value : values) sum += (value - mean) * (value - mean);
  return sum;
}

Dense reshaped(Dense x, const Shape& shape) {
  x.shape = shape;
  return x;
}

Dense typed(Dense x, DType dtype) {
  x.dtype = dtype;
  return x;
}

}  // namespace spool::test
