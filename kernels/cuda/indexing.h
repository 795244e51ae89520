#pragma once

// What the gather and scatter_add kernels share.

#include "cuda/walk.h"
#include "spool/kernels/index.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// The offsets that an element of the index determines. `Dense` is the operand with the index's
/// shape, `Indexed` the one that the index points into, and `Position` is row-major, for faults.
struct IndexTrack {
  enum Name : std::uint8_t { Dense, Index, Indexed, Position, Count };
};
using IndexWalk = Walk<IndexTrack::Count>;

struct IndexOperands {
  IndexOperands(const Operand& dense, const Operand& index, const Operand& indexed,
                std::int64_t indexed_axis)
      : shape(index.shape),
        axis(static_cast<int>(indexed_axis)),
        limit(indexed.shape[axis]),
        limit_stride(indexed.strides[axis]) {
    const Shape positions = contiguous_strides(shape);
    for (int i = 0; i < shape.rank(); ++i) {
      strides[i] = {dense.strides[i], index.strides[i], i == axis ? 0 : indexed.strides[i],
                    positions[i]};
    }
  }

  /// Iterates over the axes for which `is_included(axis)` holds.
  template <class Predicate>
  IndexWalk make_walk(Predicate is_included) const {
    IndexWalk walk;
    for (int i = shape.rank() - 1; i >= 0; --i) {
      if (is_included(i)) walk.add_outer(shape[i], strides[i]);
    }
    return walk;
  }

  Shape shape;
  int axis;
  std::int64_t limit, limit_stride;  ///< The size and stride of the indexed operand's `axis`.
  IndexWalk::Offsets strides[Shape::max_rank] = {};
};

constexpr bool is_valid_index(std::int64_t index, std::int64_t limit) {
  return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(limit);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
