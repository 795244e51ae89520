#pragma once

#include <algorithm>

#include "cpu/tile_io.h"
#include "spool/kernels/map_layout.h"

namespace spool::cpu {

/// A map's domain cut into tiles that fit the first-level cache. A tile is a matrix over the last
/// two axes. Tiles that are summed into the same results form a stack, and are visited in turn.
class MapTiling {
 public:
  static constexpr Index most_in_tile = 1024;  ///< In one that is summed.

  MapTiling(kernels::MapLayout layout, Index most);

  /// Its axes are rearranged, and there are at least two.
  const kernels::MapLayout& layout() const { return layout_; }
  int row_axis() const { return column_axis() - 1; }
  int column_axis() const { return layout_.sizes.rank() - 1; }
  bool is_summed(int axis) const { return (layout_.summed_axes >> axis & 1U) != 0; }

  /// The size of a full tile.
  Index rows() const { return extents_[row_axis()]; }
  Index columns() const { return extents_[column_axis()]; }

  Index stacks() const { return stacks_; }
  Index depth() const { return depth_; }

  /// Whether each tile of an operand is contiguous.
  bool is_dense(const Shape& strides) const;

  /// A tile, by the position of its first element.
  class Cursor {
   public:
    Cursor(const MapTiling& tiling, Index stack, Index level);

    void advance();
    Index rows() const { return extent(tiling_->row_axis()); }
    Index columns() const { return extent(tiling_->column_axis()); }
    TileView view(void* base, DType dtype, const Shape& strides) const {
      return {
          buffer_at<std::byte>(base, static_cast<std::size_t>(offset(strides)) * size_of(dtype)),
          dtype,
          strides[tiling_->row_axis()],
          strides.back(),
          rows(),
          columns()};
    }
    Index offset(const Shape& strides) const {
      Index sum = 0;
      for (int axis = 0; axis < corner_.rank(); ++axis) sum += corner_[axis] * strides[axis];
      return sum;
    }

   private:
    Index extent(int axis) const {
      return std::min(tiling_->extents_[axis], tiling_->layout_.sizes[axis] - corner_[axis]);
    }

    const MapTiling* tiling_;
    Shape corner_;
  };

 private:
  bool bring_transposed_axis_inward();
  bool spreads_values_of_rows() const;
  void move_to_rows(int axis);

  kernels::MapLayout layout_;
  Shape extents_;
  Shape order_;  // Axes from the one that changes fastest.
  Index stacks_ = 1;
  Index depth_ = 1;
};

}  // namespace spool::cpu
