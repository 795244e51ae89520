#pragma once

// Loops over contiguous values, for float, double, int64 and bools as bytes.

#include "cpu/workers.h"
#include "spool/kernels/formulas.h"

namespace spool::cpu {

/// out[i] = formula(a[i], b[i], c[i], d[i]). `out` may be an argument; unused ones may be null.
template <class T>
using FormulaLoop = void (*)(T* out, const T* a, const T* b, const T* c, const T* d, Index count);

template <class T>
struct Loops {
  FormulaLoop<T> (*formula)(kernels::Formula);

  /// One result for each row of a dense matrix.
  void (*row_sums)(T* out, const T* values, Index rows, Index columns);
};

template <class T>
const Loops<T>& loops();
template <>
const Loops<float>& loops();

}  // namespace spool::cpu
