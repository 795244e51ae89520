#include "cpu/map_tiling.h"

#include <algorithm>

namespace spool::cpu {

MapTiling::MapTiling(kernels::MapLayout layout, Index most) : layout_(std::move(layout)) {
  if (layout_.sizes.rank() == 1) {
    layout_.sizes.insert(0, 1);
    for (Shape& strides : layout_.input_strides) strides.insert(0, 0);
    for (Shape& strides : layout_.output_strides) strides.insert(0, 0);
    layout_.summed_axes <<= 1;
  }
  const bool transposes = bring_transposed_axis_inward();
  const Shape& sizes = layout_.sizes;
  const Index widest = most / (transposes ? std::min<Index>(sizes[row_axis()], 16) : 1);
  const Index columns = std::min(sizes.back(), widest);
  Index rows = columns < sizes.back() && !transposes ? 1 : most / columns;
  // Whole vectors, where a multiple of 8 or 4 rows gives them.
  if (columns % 8 != 0 && rows > 4) rows -= rows % (rows > 8 ? 8 : 4);
  extents_ = Shape::filled(sizes.rank(), 1);
  extents_[row_axis()] = std::min(rows, sizes[row_axis()]);
  extents_[column_axis()] = columns;

  Shape axes;
  for (int axis = column_axis(); axis >= 0; --axis) axes.push_back(axis);
  if (spreads_values_of_rows()) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  for (const bool summed : {true, false}) {
    for (const Index position : axes) {
      const auto axis = static_cast<int>(position);
      if (is_summed(axis) != summed) continue;
      order_.push_back(axis);
      (summed ? depth_ : stacks_) *= divide_up(sizes[axis], extents_[axis]);
    }
  }
}

// As a norm's operands do when the channels come first. If the rows then change slowest, each such
// value is spread over a tile once for the whole batch.
bool MapTiling::spreads_values_of_rows() const {
  const auto has_value_per_row = [&](const Shape& strides) {
    return strides[row_axis()] != 0 &&
           std::count(strides.begin(), strides.end(), 0) == column_axis();
  };
  return layout_.summed_axes == 0 && layout_.sizes[row_axis()] >= 8 * rows() &&
         std::ranges::count_if(layout_.input_strides, has_value_per_row) >= 2;
}

// An operand that is contiguous along another axis needs that axis in the tile, or it would use
// one element of each cache line.
bool MapTiling::bring_transposed_axis_inward() {
  for (const auto* operands : {&layout_.input_strides, &layout_.output_strides}) {
    for (const Shape& strides : *operands) {
      if (strides.back() <= 1) continue;
      for (int axis = row_axis(); axis >= 0; --axis) {
        if (strides[axis] != 1) continue;
        move_to_rows(axis);
        return true;
      }
    }
  }
  return false;
}

void MapTiling::move_to_rows(int axis) {
  const int row = row_axis();
  if (is_summed(axis) != is_summed(row)) layout_.summed_axes ^= 1U << axis | 1U << row;
  std::swap(layout_.sizes[axis], layout_.sizes[row]);
  for (Shape& strides : layout_.input_strides) std::swap(strides[axis], strides[row]);
  for (Shape& strides : layout_.output_strides) std::swap(strides[axis], strides[row]);
}

bool MapTiling::is_dense(const Shape& strides) const {
  const bool whole_rows = columns() == layout_.sizes.back() && strides[row_axis()] == columns();
  return (strides.back() == 1 || columns() == 1) && (rows() == 1 || whole_rows);
}

MapTiling::Cursor::Cursor(const MapTiling& tiling, Index stack, Index level)
    : tiling_(&tiling), corner_(Shape::filled(tiling.order_.rank(), 0)) {
  Index tile = stack * tiling.depth_ + level;
  for (int place = 0; tile > 0 && place < corner_.rank(); ++place) {
    const Index axis = tiling.order_[place];
    const Index count = divide_up(tiling.layout_.sizes[axis], tiling.extents_[axis]);
    corner_[axis] = tile % count * tiling.extents_[axis];
    tile /= count;
  }
}

void MapTiling::Cursor::advance() {
  for (const Index axis : tiling_->order_) {
    corner_[axis] += tiling_->extents_[axis];
    if (corner_[axis] < tiling_->layout_.sizes[axis]) return;
    corner_[axis] = 0;
  }
}

}  // namespace spool::cpu
