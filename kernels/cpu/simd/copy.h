#pragma once

#include "cpu/workers.h"

namespace spool::cpu {

/// A matrix in memory.
template <class T>
struct Plane {
  T* data;
  Index row_stride;
  Index column_stride;

  T& at(Index row, Index column) const { return data[row * row_stride + column * column_stride]; }
  Plane from(Index row, Index column) const {
    return {&at(row, column), row_stride, column_stride};
  }
  Plane transposed() const { return {data, column_stride, row_stride}; }
};

/// Several planes of one shape, and the distance from each to the next in the target and the
/// source.
struct Layers {
  Index count = 1, to = 0, from = 0;
};

/// Copies, broadcasts, reverses or transposes, for float, double and int64. The two do not overlap.
template <class T>
void copy_plane(const Plane<T>& to, const Plane<const T>& from, Index rows, Index columns,
                const Layers& layers = {});

}  // namespace spool::cpu
