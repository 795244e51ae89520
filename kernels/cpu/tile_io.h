#pragma once

// Moves a tile between an operand of any dtype and a dense buffer of T: float, double, int64
// or uint8.

#include "cpu/simd/copy.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {

struct TileView {
  void* data;
  DType dtype;
  Index row_stride;
  Index column_stride;
  Index rows;
  Index columns;

  TileView transposed() const { return {data, dtype, column_stride, row_stride, columns, rows}; }

  template <class T>
  Plane<T> as() const {
    return {static_cast<T*>(data), row_stride, column_stride};
  }
};

template <class T>
T scalar_as(Scalar scalar) {
  return scalar.is_integer() ? scalar.to<T>() : kernels::convert<T>(scalar.to<double>());
}

template <class T>
void load_plane(const Plane<T>& to, const TileView& view);

template <class T>
void store_plane(const TileView& view, const Plane<const T>& from);

template <class T>
void load_tile(T* buffer, const TileView& view) {
  load_plane<T>({buffer, view.columns, 1}, view);
}

template <class T>
void store_tile(const TileView& view, const T* buffer) {
  store_plane<T>(view, {buffer, view.columns, 1});
}

}  // namespace spool::cpu
