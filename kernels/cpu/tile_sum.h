#pragma once

#include <algorithm>
#include <utility>

#include "cpu/map_tiling.h"
#include "cpu/simd/formulas.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {

using kernels::Total;

/// Sums one stack of tiles. A few tiles at a time are added in T, at vector speed, and then folded
/// into wide totals, so the error does not grow with the count.
template <class T>
class TileSum {
 public:
  TileSum() = default;

  /// `pending` and `totals` each have room for a tile.
  TileSum(const MapTiling& tiling, T* pending, Total<T>* totals)
      : pending_(pending),
        totals_(totals),
        add_(loops<T>().formula(kernels::Formula::Add)),
        sums_rows_(tiling.is_summed(tiling.row_axis())),
        sums_columns_(tiling.is_summed(tiling.column_axis())) {}

  void start(Index rows, Index columns) {
    std::fill_n(totals_, (sums_rows_ ? 1 : rows) * (sums_columns_ ? 1 : columns), 0);
  }

  void add(const T* tile, Index rows, Index columns, bool last) {
    // A tile with fewer rows still lines up with those before it.
    if (count_ == most_pending || columns != columns_ || rows > rows_) fold_pending();
    if (count_ == 0 && last) return fold(tile, rows, columns);
    if (count_++ == 0) {
      std::copy_n(tile, rows * columns, pending_);
      rows_ = rows;
      columns_ = columns;
    } else {
      add_(pending_, pending_, tile, nullptr, nullptr, rows * columns);
    }
    if (last) fold_pending();
  }

 private:
  static constexpr int most_pending = 32;

  void fold_pending() {
    if (count_ > 0) fold(pending_, rows_, columns_);
    count_ = 0;
  }

  void fold(const T* tile, Index rows, Index columns) {
    T folded[MapTiling::most_in_tile];
    if (sums_columns_) {
      if (sums_rows_) columns *= std::exchange(rows, 1);
      loops<T>().row_sums(folded, tile, rows, columns);
      tile = folded;
      columns = 1;
    }
    // The lower half of the rows goes onto the upper, for as long as that makes long runs.
    while (sums_rows_ && rows / 2 * columns >= 16) {
      const Index pairs = rows / 2;
      const Index kept = rows - pairs;
      add_(folded, tile, tile + kept * columns, nullptr, nullptr, pairs * columns);
      if (tile != folded)
        std::copy(tile + pairs * columns, tile + kept * columns, folded + pairs * columns);
      tile = folded;
      rows = kept;
    }
    for (Index row = 0; row < (sums_rows_ ? rows : 1); ++row) {
      const Index count = sums_rows_ ? columns : rows * columns;
      for (Index at = 0; at < count; ++at) totals_[at] += tile[row * columns + at];
    }
  }

  T* pending_ = nullptr;
  Total<T>* totals_ = nullptr;
  FormulaLoop<T> add_ = nullptr;
  bool sums_rows_ = false;
  bool sums_columns_ = false;
  int count_ = 0;
  Index rows_ = 0;
  Index columns_ = 0;
};

}  // namespace spool::cpu
