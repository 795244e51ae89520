#pragma once

// The vector loops of cpu/sparse_product.h.

#include <cstdint>

#include "cpu/simd/copy.h"
#include "cpu/simd/product.h"

namespace spool::cpu {

/// Some rows of A, over at most 64 terms, against one panel of B.
struct SparseBlock {
  Index rows;
  Index terms;
  Index columns;

  const float* a;  ///< Contiguous along the terms.
  Index a_stride;
  const std::uint64_t* nonzeros;  ///< For each row, a bit for each term.
  Plane<const float> b;

  // The rows of both are whole vectors.
  float* packed_b;
  float* sums;
  bool continues;  ///< It adds to the values in `sums`.

  float* c;  ///< Null unless these are the last terms.
  const Index* c_rows;
  bool accumulate;
  Finish<float> finish;
};

struct SparseLoops {
  /// A panel needs enough sums to hide the latency of an addition, and they must fit in registers.
  static constexpr Index fewest_vectors = 7;
  static constexpr Index most_vectors = 14;

  void (*find_nonzeros)(std::uint64_t* bits, const float* a, Index a_stride, Index rows,
                        Index terms);
  void (*multiply)(const SparseBlock& block);
};

const SparseLoops& sparse_loops();

}  // namespace spool::cpu
