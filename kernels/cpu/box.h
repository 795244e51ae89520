#pragma once

// Blocks of a convolution's operands, with the axes [sample, depth, height, width, channel].

#include <array>

#include "cpu/workers.h"

namespace spool::cpu {

inline constexpr int box_axes = 5;
inline constexpr int width_axis = 3;
inline constexpr int channel_axis = 4;

/// Sizes, strides or a position.
using Axes = std::array<Index, box_axes>;

inline Index dot(const Axes& a, const Axes& b) {
  Index sum = 0;
  for (int axis = 0; axis < box_axes; ++axis) sum += a[axis] * b[axis];
  return sum;
}

/// The number of points, each of which has all the channels.
inline Index points_in(const Axes& sizes) { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

/// The strides of a block whose points follow each other, `pitch` elements apart.
inline Axes dense_strides(const Axes& sizes, Index pitch) {
  return {sizes[1] * sizes[2] * sizes[3] * pitch, sizes[2] * sizes[3] * pitch, sizes[3] * pitch,
          pitch, 1};
}

/// Calls `visit` with the position of the first point of each line along the width.
template <class Visit>
void for_each_line(const Axes& sizes, Visit visit) {
  Axes at{};
  for (at[0] = 0; at[0] < sizes[0]; ++at[0]) {
    for (at[1] = 0; at[1] < sizes[1]; ++at[1]) {
      for (at[2] = 0; at[2] < sizes[2]; ++at[2]) visit(at);
    }
  }
}

/// Writes the offset of each point, in row-major order.
void list_points(Index* offsets, const Axes& sizes, const Axes& strides);

/// An operand [N, C, spatial...] in box order.
struct BoxLayout {
  BoxLayout() = default;
  explicit BoxLayout(const Operand& operand);

  /// Whether the two give each position the same offset.
  bool matches(const Axes& other_strides) const;

  Axes sizes{};
  Axes strides{};
};

/// For float and double.
template <class T>
void copy_box(T* to, const Axes& to_strides, const T* from, const Axes& from_strides,
              const Axes& sizes);

}  // namespace spool::cpu
