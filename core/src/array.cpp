#include "spool/array.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "spool/recycling.h"

namespace spool {

Array Array::empty(const Shape& shape, DType dtype, Device device) {
  const auto bytes = static_cast<std::size_t>(checked_numel(shape)) * size_of(dtype);
  return {std::allocate_shared<Storage>(Recycling<Storage>(), bytes, device), dtype, shape};
}

Array Array::from_host(const void* data, const Shape& shape, DType dtype) {
  Array array = empty(shape, dtype, Device());
  const RawAccess raw(array.storage(), Access::Write);
  if (array.numel() > 0) std::memcpy(raw.data(), data, array.storage()->bytes());
  return array;
}

bool Array::is_contiguous() const {
  if (numel() == 0) return true;
  std::int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
    expected *= shape_[axis];
  }
  return true;
}

bool Array::overlaps_itself() const {
  if (is_contiguous()) return false;
  // Elements are distinct if each axis steps past all that the axes of smaller stride reach.
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape_[axis] == 1) continue;
    std::int64_t reach = 0;
    for (int inner = 0; inner < rank(); ++inner) {
      if (inner != axis && strides_[inner] <= strides_[axis]) {
        reach += (shape_[inner] - 1) * strides_[inner];
      }
    }
    if (strides_[axis] <= reach) return true;
  }
  return false;
}

bool Array::overlaps(const Array& other) const {
  const bool same_storage = storage_ == other.storage_;
  if (!same_storage && !(storage_->is_shared() && other.storage_->is_shared())) return false;
  if (numel() == 0 || other.numel() == 0) return false;
  const auto get_byte_range = [same_storage](const Array& array) {
    const std::size_t element_size = size_of(array.dtype_);
    const std::uintptr_t begin =
        (same_storage ? 0 : array.storage_->get_shared_address()) + array.offset_ * element_size;
    return std::pair(begin, begin + extent_of(array.shape_, array.strides_) * element_size);
  };
  const auto [begin, end] = get_byte_range(*this);
  const auto [other_begin, other_end] = get_byte_range(other);
  return begin < other_end && other_begin < end;
}

Array Array::transpose(int a, int b) const {
  Array view = *this;
  std::swap(view.shape_[a], view.shape_[b]);
  std::swap(view.strides_[a], view.strides_[b]);
  return view;
}

Array Array::permute(const Shape& axes) const {
  Array view = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    view.shape_[axis] = shape_[axes[axis]];
    view.strides_[axis] = strides_[axes[axis]];
  }
  return view;
}

Array Array::slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  Array view = *this;
  view.shape_[axis] = stop > start ? (stop - start - 1) / step + 1 : 0;
  if (view.shape_[axis] > 0) view.offset_ += start * strides_[axis];
  if (view.shape_[axis] > 1) view.strides_[axis] *= step;
  return view;
}

Array Array::expand(const Shape& shape) const {
  return as_strided(shape, broadcast_strides(shape_, strides_, shape), offset_);
}

Array Array::unsqueeze(int axis) const {
  Array view = *this;
  view.shape_.insert(axis, 1);
  view.strides_.insert(axis, axis < rank() ? shape_[axis] * strides_[axis] : 1);
  return view;
}

Array Array::squeeze(int axis) const {
  Array view = *this;
  view.shape_.erase(axis);
  view.strides_.erase(axis);
  return view;
}

std::optional<Array> Array::try_reshape(const Shape& shape) const {
  if (is_contiguous()) return as_strided(shape, contiguous_strides(shape), offset_);

  // From the last axis, new axes are cut from runs of old axes that step evenly through memory.
  Shape strides = shape;
  int old_axis = rank() - 1;
  std::int64_t run_size = 1;
  std::int64_t run_stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    for (; run_size % shape[axis] != 0; --old_axis) {
      if (shape_[old_axis] == 1) continue;
      if (run_size == 1) run_stride = strides_[old_axis];
      if (strides_[old_axis] != run_size * run_stride) return std::nullopt;
      run_size *= shape_[old_axis];
    }
    strides[axis] = run_stride;
    run_size /= shape[axis];
    run_stride *= shape[axis];
  }
  return as_strided(shape, strides, offset_);
}

std::string describe(const Array& array) {
  return fmt::format("{} {} on {}", to_string(array.dtype()), to_string(array.shape()),
                     to_string(array.device()));
}

std::int64_t extent_of(const Shape& shape, const Shape& strides) {
  if (shape.numel() == 0) return 0;
  std::int64_t last = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return last + 1;
}

}  // namespace spool
