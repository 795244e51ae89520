#pragma once

// Loops over contiguous rows that are at least a vector long.

#include "cpu/simd/copy.h"

namespace spool::cpu {

template <class T>
struct SoftmaxRows {
  Plane<T> y;  ///< It may be x.
  Plane<const T> x;
  Index rows = 0;
  Index length = 0;
  bool log = false;
  T* maxima = nullptr;  ///< If given, these get each row's maximum and sum of exp(x - maximum).
  T* sums = nullptr;
};

template <class T>
struct RowLoops {
  Index lanes;

  /// The position of the first extreme value, or of the first NaN.
  Index (*find_maximum)(const T* x, Index length);
  Index (*find_minimum)(const T* x, Index length);

  // The rest are not for int64.

  void (*softmax)(const SoftmaxRows<T>&);

  /// Turns the gradient of softmax's result p into that of its input.
  void (*through_softmax)(T* gradient, const T* p, Index length);

  /// scores += bias, but -inf wherever the bias is. Returns whether any score is left.
  bool (*add_bias)(T* scores, const T* bias, Index length);
};

/// For float, double and int64.
template <class T>
const RowLoops<T>& row_loops();

}  // namespace spool::cpu
