#include "spool/shape.h"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "spool/error.h"

namespace spool {
namespace {

[[noreturn]] void throw_unbroadcastable(const Shape& a, const Shape& b, int from_end) {
  Notes notes = {{"cause", fmt::format("axis {} has size {} in one and {} in the other; counted "
                                       "from the end, sizes must be equal or 1",
                                       -from_end, a[a.rank() - from_end], b[b.rank() - from_end])}};
  if (a.numel() == b.numel()) {
    notes.push_back({"fix", fmt::format("both have {} elements: reshape the second to {}",
                                        a.numel(), to_string(a))});
  } else {
    notes.push_back({"fix", "line the axes up with unsqueeze(), transpose() or reshape()"});
  }
  throw ShapeError(fmt::format("shapes {} and {} do not broadcast.", to_string(a), to_string(b)),
                   std::move(notes));
}

}  // namespace

Shape Shape::filled(int rank, std::int64_t value) {
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(value);
  return shape;
}

void Shape::insert(int axis, std::int64_t value) {
  push_back(value);
  std::rotate(begin() + axis, end() - 1, end());
}

void Shape::erase(int axis) {
  std::copy(begin() + axis + 1, end(), begin() + axis);
  sizes_[--rank_] = 0;
}

void Shape::throw_too_many_axes() {
  throw ShapeError(fmt::format("a tensor can have at most {} axes.", max_rank),
                   {{"fix", "merge neighbouring axes with reshape()"}});
}

std::int64_t checked_numel(const Shape& shape) {
  // Zeros are left out of the bound, so that the strides of an empty tensor cannot overflow.
  constexpr std::int64_t most = std::int64_t{1} << 56;
  std::int64_t bound = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) throw ShapeError(fmt::format("shape {} has a negative size.", to_string(shape)));
    if (__builtin_mul_overflow(bound, std::max<std::int64_t>(size, 1), &bound) || bound > most) {
      throw ShapeError(
          fmt::format("shape {} is past the limit of 2^56 elements.", to_string(shape)));
    }
  }
  return shape.numel();
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int from_end = 1; from_end <= std::min(a.rank(), b.rank()); ++from_end) {
    const std::int64_t x = a[a.rank() - from_end];
    const std::int64_t y = b[b.rank() - from_end];
    if (x != y && x != 1 && y != 1) throw_unbroadcastable(a, b, from_end);
    result[result.rank() - from_end] = x == 1 ? y : x;
  }
  return result;
}

Shape broadcast_strides(const Shape& shape, const Shape& strides, const Shape& target) {
  Shape result = Shape::filled(target.rank(), 0);
  const int added = target.rank() - shape.rank();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == target[added + axis]) result[added + axis] = strides[axis];
  }
  return result;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (int axis = 0; axis < shape.rank(); ++axis) {
    text += fmt::format("{}{}", axis == 0 ? "" : ", ", shape[axis]);
  }
  return text + "]";
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

}  // namespace spool
