#pragma once

// After relu, half of an activation is zeros, and so is half of its gradient. This product skips
// the zeros of A, except against a part of B that is not finite. It adds the other terms in the
// dense product's order and gets the same bits, so the choice between the two can rest on a glance
// at A.

#include "cpu/simd/sparse.h"

namespace spool::cpu {

class SparseProduct {
 public:
  SparseProduct() = default;

  /// Makes room for products up to this size, if they are large enough to gain.
  SparseProduct(Index rows, Index terms, Index columns, BufferLayout& buffers);

  /// Does `product` with these factors in place of its own. Returns false, having written nothing,
  /// if A has too few zeros.
  bool try_multiply(const Product<float>& product, Plane<const float> a, Plane<const float> b,
                    Index terms, void* scratch) const;

 private:
  bool suits(Index rows, Index terms, Index columns) const;

  Index lanes_ = 0;  // Zero if no room was made.
  std::size_t a_ = 0, nonzeros_ = 0, packed_b_ = 0, sums_ = 0;
};

}  // namespace spool::cpu
