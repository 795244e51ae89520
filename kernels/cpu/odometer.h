#pragma once

#include <array>

#include "cpu/workers.h"

namespace spool::cpu {

/// Walks a shape in row-major order, and keeps the offset of each of several operands.
template <std::size_t count>
class Odometer {
 public:
  /// An operand may have more axes than the shape; they are ignored. The arguments must outlive it.
  Odometer(const Shape& shape, const std::array<Shape, count>& strides, Index start)
      : shape_(shape), strides_(strides) {
    for (int axis = shape.rank() - 1; axis >= 0 && start > 0; --axis) {
      move(axis, start % shape[axis]);
      start /= shape[axis];
    }
  }

  Index operator[](std::size_t operand) const { return offsets_[operand]; }

  void advance() {
    for (int axis = shape_.rank() - 1; axis >= 0; --axis) {
      if (position_[axis] + 1 < shape_[axis]) return move(axis, 1);
      move(axis, -position_[axis]);
    }
  }

 private:
  void move(int axis, Index steps) {
    position_[axis] += steps;
    for (std::size_t operand = 0; operand < count; ++operand) {
      offsets_[operand] += steps * strides_[operand][axis];
    }
  }

  const Shape& shape_;
  const std::array<Shape, count>& strides_;
  Index position_[Shape::max_rank] = {};
  Index offsets_[count] = {};
};

}  // namespace spool::cpu
