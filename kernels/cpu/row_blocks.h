#pragma once

#include <algorithm>
#include <array>

#include "cpu/odometer.h"
#include "cpu/tile_io.h"

namespace spool::cpu {

/// The lines of some operands along one axis, which are called rows, in blocks that fit the cache.
template <std::size_t count>
class RowBlocks {
 public:
  struct Block {
    Index first_row;  ///< A row-major number, if `in_order`.
    Index rows;
    Index offsets[count];
  };

  struct Options {
    int axis = -1;
    double cycles_per_element = 2;
    Index block_size = 2048;  ///< In elements, but a block has room for 16 rows.
    bool in_order = false;  ///< Otherwise rows follow each other as in the first operand's memory.
  };

  /// The operands differ in size only along the axis. If that is the last, they may lack it.
  RowBlocks(const std::array<const Operand*, count>& operands, Options options) {
    const Operand& lead = *operands[0];
    const int axis = options.axis < 0 ? lead.shape.rank() - 1 : options.axis;
    const auto stride = [&](std::size_t index, int at) {
      return operands[index]->present() && at < operands[index]->strides.rank()
                 ? operands[index]->strides[at]
                 : 0;
    };
    Shape order;
    for (int other = 0; other < lead.shape.rank(); ++other) {
      if (other == axis || lead.shape[other] == 1) continue;
      int place = order.rank();
      while (!options.in_order && place > 0 && stride(0, order[place - 1]) < stride(0, other)) {
        --place;
      }
      order.insert(place, other);
    }
    for (const int other : order) {
      bool continues = !outer_.empty();
      for (std::size_t index = 0; continues && index < count; ++index) {
        continues = row_steps_[index] == stride(index, other) * lead.shape[other];
      }
      if (!continues) outer_.push_back(1);
      outer_[outer_.rank() - 1] *= lead.shape[other];
      for (std::size_t index = 0; index < count; ++index) {
        if (!continues) strides_[index].push_back(0);
        strides_[index][outer_.rank() - 1] = row_steps_[index] = stride(index, other);
      }
    }

    length_ = lead.shape[axis];
    Index longest = 1;
    for (std::size_t index = 0; index < count; ++index) {
      column_steps_[index] = stride(index, axis);
      if (axis < operands[index]->shape.rank()) {
        longest = std::max(longest, operands[index]->shape[axis]);
      }
    }
    rows_ = outer_.numel();
    run_ = outer_.empty() ? 1 : outer_.back();
    parts_ = parts_for(options.cycles_per_element * rows_ * longest, rows_);
    // Enough rows to use whole cache lines, and whole vectors, of an operand that interleaves them.
    const Index fitting = std::max<Index>(options.block_size / longest / 16 * 16, 16);
    most_rows_ = std::min({fitting, run_, divide_up(rows_, parts_)});
  }

  Index length() const { return length_; }
  Index most_rows() const { return most_rows_; }
  int parts() const { return parts_; }
  Index row_step(std::size_t operand) const { return row_steps_[operand]; }
  Index column_step(std::size_t operand) const { return column_steps_[operand]; }

  template <class T>
  Plane<T> plane(T* data, const Block& block, std::size_t operand) const {
    return {data + block.offsets[operand], row_steps_[operand], column_steps_[operand]};
  }

  /// Some columns of a block, for an operand of any dtype.
  TileView get_view(void* data, DType dtype, const Block& block, std::size_t operand,
                    Range columns) const {
    const Index offset = block.offsets[operand] + columns.begin * column_steps_[operand];
    return {static_cast<std::byte*>(data) + offset * static_cast<Index>(size_of(dtype)),
            dtype,
            row_steps_[operand],
            column_steps_[operand],
            block.rows,
            columns.size()};
  }

  template <class Visit>
  void for_each(Visit visit) const {
    parallel(parts_, [&](int part) {
      for_each_in_part(part, [&](const Block& block) { visit(block, part); });
    });
  }

  template <class Visit>
  void for_each_in_part(int part, Visit visit) const {
    const Range range = share(rows_, part, parts_);
    for (Index row = range.begin; row < range.end;) {
      Block block{row, std::min({most_rows_, range.end - row, run_ - row % run_}), {}};
      const Odometer<count> start(outer_, strides_, row);
      for (std::size_t index = 0; index < count; ++index) block.offsets[index] = start[index];
      visit(block);
      row += block.rows;
    }
  }

 private:
  Shape outer_;
  Index length_;
  std::array<Shape, count> strides_;
  Index row_steps_[count] = {};
  Index column_steps_[count] = {};
  Index rows_ = 0;
  Index run_ = 0;
  Index most_rows_ = 0;
  int parts_ = 1;
};

}  // namespace spool::cpu
