#pragma once

// A quad is up to four elements of one row, which one thread loads and stores together. Its
// operands are float32, float16 or bfloat16, and their offsets fit in 32 bits.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "cuda/fast_divmod.h"
#include "spool/gpu/launch.h"

namespace spool::gpu::inline SPOOL_TARGET {

inline constexpr int quad_lanes = 4;

/// Leaves a margin below 2^31 for the indices of a last, partial block.
inline constexpr std::int64_t max_int32_count = INT32_MAX - (1 << 16);

/// Divides a row into quads. Lane l of quad q is element q * quad_step + l * lane_step.
struct QuadAxis {
  /// Each quad has `width` consecutive elements.
  static QuadAxis make_consecutive(std::int64_t length, int width = quad_lanes);

  /// Consecutive quads have consecutive elements, so that scalar accesses coalesce.
  static QuadAxis make_interleaved(std::int64_t length);

  /// Consecutive if each operand, given by its strides with the row's last, allows vector accesses.
  static QuadAxis choose(std::int64_t length, std::span<const Shape> strides);

  constexpr int get_quad_count() const { return quads.get_divisor(); }
  constexpr int get_lane_count(int quad) const {
    return quad < long_quad_count ? long_lane_count : short_lane_count;
  }

  FastDivmod quads;
  int quad_step, lane_step;
  int long_quad_count, long_lane_count, short_lane_count;
};

/// How an operand stores a quad.
struct QuadFormat {
  QuadFormat() = default;
  QuadFormat(const QuadAxis& axis, DType element_dtype, const Shape& strides);

  int lane_stride = 0;
  DType dtype = DType::Float32;
  bool is_vector = false;  ///< A quad of four lanes is one aligned access.
  std::uint16_t padding = 0;
};

template <class Byte>
struct QuadOperand {
  Global<Byte> data = {};
  QuadFormat format;
};
using QuadInput = QuadOperand<const std::byte>;
using QuadOutput = QuadOperand<std::byte>;

/// Sets `operand.data` for this run, and clears `is_vector` if the address is misaligned.
void bind_input(QuadInput& operand, const Arguments& arguments, std::size_t index);
void bind_output(QuadOutput& operand, const Arguments& arguments, std::size_t index);

/// Whether the element count and the offsets of every operand are at most max_int32_count.
bool has_int32_offsets(const Launch& launch);
bool has_only_dtypes(const Launch& launch, std::initializer_list<DType> dtypes);
bool has_16_bit_operand(const Launch& launch);

/// Row-major, whatever the strides of its axes of size 1.
bool is_contiguous(const Operand& operand);

/// From a flat index to the coordinates along `rank` axes, with the innermost first.
template <int rank>
struct IndexSpace {
  struct Coordinates {
    constexpr int get_offset(const int (&strides)[rank]) const {
      int offset = 0;
#pragma unroll
      for (int axis = 0; axis < rank; ++axis) offset += values[axis] * strides[axis];
      return offset;
    }

    int values[rank];
  };

  /// The outermost size is implied by the range of the index.
  void set_size(int axis, std::int64_t size) {
    if (axis < rank - 1) sizes[axis] = FastDivmod(size);
    count *= static_cast<int>(size);
  }

  constexpr Coordinates get_coordinates(int index) const {
    Coordinates coordinates = {};
#pragma unroll
    for (int axis = 0; axis < rank - 1; ++axis)
      coordinates.values[axis] = sizes[axis].divmod(index);
    coordinates.values[rank - 1] = index;
    return coordinates;
  }

  FastDivmod sizes[rank - 1];
  int count = 1;
};

}  // namespace spool::gpu::inline SPOOL_TARGET
