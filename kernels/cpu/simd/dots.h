#pragma once

// A product whose factors are both contiguous along the terms, as in a linear layer's forward
// pass. Vectors run along the terms, so neither factor is transposed or copied. The price is adding
// up each vector's lanes at the end.

#include "cpu/workers.h"

namespace spool::cpu {

/// c[c_rows[i] + j] = the dot product of row i of A and row j of B. The bits of each do not depend
/// on the other rows.
template <class T>
struct Dots {
  Index rows;
  Index columns;
  Index terms;  ///< At least a vector's lanes.

  const T* a;
  Index a_stride;
  const T* b;
  Index b_stride;
  T* c;
  const Index* c_rows;
};

/// For float and double.
template <class T>
void multiply_by_dots(const Dots<T>& dots);

}  // namespace spool::cpu
