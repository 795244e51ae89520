#pragma once

// A Contraction as the GEMM kernels take it: c[batch, m, n] = sum over k of a[batch, m, k] times
// b[batch, n, k]. `a` is its Right and `b` its Left. `Index` is int32_t or int64_t.

#include <array>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "cuda/contraction.h"
#include "cuda/fast_divmod.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// FastDivmod's interface for 64-bit indices.
class WideDivmod {
 public:
  WideDivmod() = default;
  explicit WideDivmod(std::int64_t divisor) : divisor_(divisor) {}

  constexpr std::int64_t get_divisor() const { return divisor_; }

  constexpr std::int64_t divmod(std::int64_t& index) const {
    const std::int64_t dividend = index;
    index /= divisor_;
    return dividend - index * divisor_;
  }

 private:
  std::int64_t divisor_ = 1;
};

template <class Index>
using Divmod = std::conditional_t<sizeof(Index) == 4, FastDivmod, WideDivmod>;

/// A line's or a depth's term of an element's address. An element's is the sum of the two.
///
/// `position` has a bit field for each axis along which the element can be padding, each with a
/// guard bit above it, so positions add as offsets do.
template <class Index>
struct alignas(2 * sizeof(Index)) Coordinate {
  using Position = std::make_unsigned_t<Index>;

  /// The position of an index that is past its count. Twice this is a guard bit too.
  static constexpr Position past_end = Position{1} << (8 * sizeof(Index) - 2);

  Index offset = 0;
  Position position = 0;

  constexpr Coordinate operator+(Coordinate other) const {
    return {offset + other.offset, position + other.position};
  }
};

/// Tests all fields of a position at once: a negative field sets its guard bit.
template <class Index>
struct BoundsPredicate {
  using Position = typename Coordinate<Index>::Position;

  Position last = 0;  ///< The position of the array's last element.
  Position guards = 3 * Coordinate<Index>::past_end;

  constexpr bool contains(Position position) const {
    return ((position | (last - position)) & guards) == 0;
  }
};

/// Splits an index into digits, innermost first. Each track is a sum of digits times strides.
template <class Index, int track_count, int max_rank>
struct IndexMap {
  using Tracks = std::array<Index, track_count>;

  Index count = 1;
  int rank = 0;
  Divmod<Index> sizes[max_rank - 1];
  Tracks strides[max_rank] = {};

  constexpr Tracks evaluate(Index index) const {
    Tracks tracks = {};
#pragma unroll
    for (int axis = 0; axis < max_rank; ++axis) {
      const bool is_last = axis + 1 == max_rank || axis + 1 >= rank;
      const Index digit = is_last ? index : sizes[axis < max_rank - 1 ? axis : 0].divmod(index);
#pragma unroll
      for (int track = 0; track < track_count; ++track) {
        tracks[track] += digit * strides[axis][track];
      }
      if (is_last) break;
    }
    return tracks;
  }
};

/// The tracks of m and n. The vector is the bias, or the row sums of `b`.
enum LineTrack : std::uint8_t {
  FactorOffset,
  FactorPosition,
  ResultOffset,
  ResultPosition,
  VectorOffset,
  line_track_count
};

/// The tracks of k.
enum DepthTrack : std::uint8_t {
  OffsetInA,
  PositionInA,
  OffsetInB,
  PositionInB,
  depth_track_count
};

template <class Index>
struct MatrixLayout {
  Coordinate<Index> origin;
  BoundsPredicate<Index> bounds;
  Index batch_stride = 0;
};

template <class Index>
struct GemmProblem {
  IndexMap<Index, line_track_count, 4> m;
  IndexMap<Index, line_track_count, 7> n;
  IndexMap<Index, depth_track_count, 4> k;
  MatrixLayout<Index> a, b, c;
  Index batch_count = 1;
  Index vector_batch_stride = 0;

  bool a_along_k = false;  ///< Neighbours in memory differ in k, rather than in m.
  bool b_along_k = false;
  bool c_along_n = false;
};

/// Nothing if an offset, a position or the number of results needs more bits than Index has.
template <class Index>
std::optional<GemmProblem<Index>> make_gemm_problem(const Contraction& contraction);

/// The same product into a dense c[batch, n, m + 1], whose last m has the row sums.
template <class Index>
GemmProblem<Index> make_partial_problem(GemmProblem<Index> problem);

/// Bit flags for the operands that are stored in the precision's 16-bit type.
enum NarrowOperand : std::uint8_t {
  NarrowA = 1,
  NarrowB = 2,
  NarrowC = 4,
  NarrowAddend = 8,
  NarrowGate = 16
};

std::uint8_t get_narrow_operands(const Contraction& contraction);

/// Whether a float32 factor comes in runs of four along the depth, each at a multiple of four from
/// its first element, and wholly inside or outside the array.
bool is_vectorizable(const Contraction& contraction, Role factor);

}  // namespace spool::gpu::inline SPOOL_TARGET
