#pragma once

// The one inner loop of matmul and of every convolution. Rows of A are found through a table, and
// the sum is a list of runs, so A can be a plain matrix or all the windows of a signal.

#include <algorithm>
#include <span>

#include "cpu/workers.h"

/// For loops over values that must stay in registers. With a sanitizer's checks in every copy, they
/// would take minutes to compile.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SPOOL_UNROLLED
#else
#define SPOOL_UNROLLED _Pragma("GCC unroll 16")
#endif

namespace spool::cpu {

/// `length` consecutive terms of each sum.
struct Run {
  Index a;  ///< From the start of a row of A, in elements.
  Index b;  ///< The first row of B.
  Index length;
};

/// The most terms taken at a time: that many rows of a panel of B stay in the first-level cache.
inline constexpr Index most_terms = 320;

/// What happens to each sum before it is stored. See kernels::Epilogue.
template <class T>
struct Finish {
  const T* column_bias = nullptr;
  const T* row_bias = nullptr;
  const T* addend = nullptr;  ///< Laid out as C.
  bool relu = false;
  const T* gate = nullptr;  ///< Laid out as C.

  bool operator==(const Finish&) const = default;

  /// For the part of C that starts `offset` elements on, and then `columns` further.
  Finish from(Index offset, Index columns) const {
    const auto moved = [](const T* at, Index by) { return at != nullptr ? at + by : at; };
    return {moved(column_bias, columns), row_bias, moved(addend, offset + columns), relu,
            moved(gate, offset + columns)};
  }
};

/// C[i][j] = the sum over runs and k of a[a_rows[i] + run.a + k * a_step] * B[run.b + k][j].
template <class T>
struct Product {
  Index rows = 0;
  Index columns = 0;  ///< At least a vector's lanes. B and C are contiguous along them.
  std::span<const Run> runs;

  const T* a = nullptr;
  const Index* a_rows = nullptr;
  Index a_step = 1;
  bool lanewise = false;  ///< Column j reads A at j elements further on, as depthwise sums do.

  const T* b = nullptr;
  Index b_step = 0;       ///< From row to row, if B is a plain matrix.
  Index packed_rows = 0;  ///< Or else its number of rows, laid out as Panels says.

  T* c = nullptr;
  const Index* c_rows = nullptr;
  bool accumulate = false;  ///< Adds to C's values.
  bool contended = false;   ///< Another core may hold C's cache lines.
  Finish<T> finish;
};

template <class T>
struct ProductLoops {
  Index lanes;
  void (*multiply)(const Product<T>&);
};

/// For float and double.
template <class T>
const ProductLoops<T>& product_loops();

/// A packed B is cut into panels two vectors wide, the last of which may have up to three. Each is
/// a dense matrix, and starts `rows` times its first column into B.
struct Panels {
  Index columns;
  Index lanes;

  Index width(Index first) const {
    return columns - first <= 3 * lanes ? columns - first : 2 * lanes;
  }
  Index pitch(Index first) const { return round_up(width(first), lanes); }

  /// The columns in blocks of whole panels, the last of which takes what is left over.
  Index most_blocks() const { return std::max<Index>(columns / (2 * lanes), 1); }
  Range block(Index index, Index blocks) const {
    const Range pairs = share(most_blocks(), index, blocks);
    return {pairs.begin * 2 * lanes, index + 1 == blocks ? columns : pairs.end * 2 * lanes};
  }
  Index widest_block(Index blocks) const { return block(blocks - 1, blocks).size(); }

  /// Calls `visit(first column, width, pitch)` for each.
  template <class Visit>
  void for_each(Visit visit) const {
    for (Index first = 0; first < columns; first += width(first)) {
      visit(first, width(first), pitch(first));
    }
  }
};

/// Collects runs in memory that has room for them, and joins those that continue each other.
class RunList {
 public:
  RunList(Run* memory, Index a_step) : runs_(memory), a_step_(a_step) {}

  void add(Index a, Index b, Index length) {
    if (count_ > 0) {
      Run& last = runs_[count_ - 1];
      if (a == last.a + last.length * a_step_ && b == last.b + last.length) {
        last.length += length;
        return;
      }
    }
    runs_[count_++] = {a, b, length};
  }

  std::span<const Run> runs() const { return {runs_, count_}; }

 private:
  Run* runs_;
  Index a_step_;
  std::size_t count_ = 0;
};

}  // namespace spool::cpu
